-- Flags: the advisory locks by which idle workers ask to be notified.
--
-- NOTIFY holds a cluster-wide lock through commit, which would put all producers in single file.
-- So they notify only when an idle worker serves their task's type. That worker says so by raising
-- flags, which a producer tries to share as it commits. If it can't, it notifies. If it can, no
-- worker raises the flag until the commit is over, and a worker always looks once more after that.

-- Raised by any worker that wants to be notified, so that most commits look at this flag alone.
create or replace function moonq._idle_flag() returns integer
language sql immutable as 'select 10';

-- Raised by a worker that serves every type.
create or replace function moonq._every_type_flag() returns integer
language sql immutable as 'select 11';

-- Raised, in place of all the others, by a worker that polls. See `_hurry`.
create or replace function moonq._polling_flag() returns integer
language sql immutable as 'select 12';

-- Raised by a worker that serves this type. Types share 1,024 flags, so that they can't fill the
-- server's table of locks.
create or replace function moonq._flag(type text) returns integer
language sql immutable as $$ select 1024 + (hashtext(type) & 1023) $$;

-- A session can share its own locks, so one that leads can't tell, and takes every flag as raised.
create or replace function moonq._is_raised(flag integer) returns boolean
language sql as $$
  select current_setting('moonq._leads', true) is not distinct from 'on'
    or not pg_try_advisory_xact_lock_shared(moonq._lock_space(), flag)
$$;

-- Whether a task of this type is to be notified, given that the idle flag is raised.
create or replace function moonq._is_wanted(type text) returns boolean
language sql as $$
  select moonq._is_raised(moonq._flag(type)) or moonq._is_raised(moonq._every_type_flag())
$$;
