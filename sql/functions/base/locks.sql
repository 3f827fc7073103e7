-- Advisory locks.

-- The first key of every advisory lock: "moon". sql/README.md lists the second keys.
create or replace function moonq._lock_space() returns integer
language sql immutable as 'select 1836019566';

-- The second key of the lock that is held while the declarations or the limits change.
create or replace function moonq._declarations_key() returns integer
language sql immutable as 'select 2';
