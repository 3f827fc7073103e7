-- Turning callers away while the schema lacks its privileges.
--
-- Entry points run with the owner's rights, and only privileges say who may call them. A restore
-- without privileges lets PUBLIC call every function. So until `migrate` has put the privileges
-- back, each entry point has to refuse everybody but the owner. One in PL/pgSQL begins:
--
--   declare
--     caller_is_allowed constant boolean := moonq._allow_caller();
--
-- As the first declaration, that runs before any other variable is computed, and the function's own
-- `exception` clause can't catch its error. One in SQL begins `select moonq._check_caller();`.
-- spec/sql/install/migrate_spec.lua names any entry point that doesn't.

-- Whether a role has the rights of the schema's owner anyway.
create or replace function moonq._acts_as_owner(role name) returns boolean
language sql stable as $$
  select pg_has_role(role, relowner, 'usage')
  from pg_catalog.pg_class
  where oid = 'moonq.tasks'::regclass
$$;

-- Inside an entry point current_user is the owner, so the caller is read from the session.
create or replace function moonq._caller() returns name
language sql stable as $$
  select coalesce(nullif(current_setting('role'), 'none'), session_user)
$$;

-- Returns true, or raises. If PUBLIC may execute this very function, the privileges have been lost.
create or replace function moonq._check_caller() returns boolean
language plpgsql as $$
begin
  if has_function_privilege('public', 'moonq._check_caller()'::regprocedure, 'execute')
    and not moonq._acts_as_owner(moonq._caller())
  then
    raise 'moonq: permission denied until the schema has its privileges back: run `moonq migrate`'
      using errcode = 'MQ002';
  end if;
  return true;
end $$;

-- The same, for PL/pgSQL. The planner inlines this, so while the privileges are in place an entry
-- point pays for one lookup in a cache, and for no call.
create or replace function moonq._allow_caller() returns boolean
language sql as $$
  select not has_function_privilege('public', 'moonq._check_caller()'::regprocedure, 'execute')
    or moonq._check_caller()
$$;
