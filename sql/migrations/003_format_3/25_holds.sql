-- A hold is a row of _limits whose scope is 'hold': see functions/limits/holds.sql. With the name
-- first in the index, one probe tells a claim that a type has neither a limit nor a hold.
alter table moonq._limits add column held_until timestamptz;
drop index moonq._limits_by_target;
create index _limits_by_target on moonq._limits (name, scope, coalesce(limit_key, ''));
create index _limits_held_until on moonq._limits (held_until) where held_until is not null;

drop function if exists moonq.resume(text);
