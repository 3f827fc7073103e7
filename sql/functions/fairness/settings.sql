-- Which types are fair, and how many shares each tenant has.

-- A type has become fair, or has ceased to be. Claims sort its turns afresh.
create or replace function moonq._fairness_changed() returns trigger
language plpgsql as $$
begin
  perform moonq._unsort_turns(new.type);
  return null;
end $$;

create or replace trigger _becomes_fair after insert on moonq._types for each row
when (new.fair) execute function moonq._fairness_changed();
create or replace trigger _fairness_changes after update on moonq._types for each row
when (new.fair <> old.fair) execute function moonq._fairness_changed();

-- Gives a tenant this many shares of the starts of fair types. Null gives it the default of 1.
-- Entry point: admin
create or replace function moonq.set_weight(limit_key text, weight integer) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._check_text('limit_key', limit_key, 1024);
  if weight not between 1 and 1000 then
    perform moonq._refuse('weight must be from 1 to 1000, not %s', weight::text);
  elsif weight > 1 then
    insert into moonq._weights values (limit_key, weight)
    on conflict (tenant) do update set weight = excluded.weight;
  else
    delete from moonq._weights where tenant = limit_key;
  end if;
end $$;
