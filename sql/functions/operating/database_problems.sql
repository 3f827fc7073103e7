-- What is wrong with the database around moonq, and beyond its power to mend. These are part of
-- the list in problems.sql, and hosts log them.

-- moonq's tables. pg_class has no index by schema, so this goes by their names. That reads the
-- catalog for each table, so the checks below are given the list.
create or replace function moonq._tables() returns oid[]
language sql stable as $$
  select '{moonq.tasks, moonq.failures}'::regclass[]::oid[] || array(
    select oid
    from pg_catalog.pg_class
    where relname between '_' and '_~' and relnamespace = 'moonq'::regnamespace and relkind = 'r'
  )
$$;

-- Entry points run as the owner, so what counts is whether the owner sees every row. It does if one
-- of its policies allows everything, and none is restrictive. The role 0 is PUBLIC.
create or replace function moonq._row_security_problems(tables oid[])
returns setof moonq._problem language sql stable as $$
  select
    'row_security' as kind,
    relation::text as subject,
    format(
      'row security hides rows of %s from its owner, so tasks may never run', relation
    ) as message,
    format('Run `alter table %s no force row level security`.', relation) as remedy,
    null::uuid as task_id,
    null as type,
    null as queue
  from unnest(tables::regclass[]) relation
  where row_security_active(relation)
    and (
      select bool_and(polpermissive)
        and bool_or(polcmd = '*' and pg_get_expr(polqual, polrelid) = 'true')
      from pg_catalog.pg_policy
      where polrelid = relation
        and exists (select from unnest(polroles) role where role = 0 or pg_has_role(role, 'usage'))
    ) is not true
$$;

-- One example of each error that each chore meets, in the server's own words.
create or replace function moonq._refusal_problems() returns setof moonq._problem
language sql stable as $$
  with examples as (
    select distinct on (chore, code) chore, code, subject, message
    from moonq._refusals
    -- A refused claim leaves its row behind when a later claim succeeds.
    where chore <> 'claim' or (
      select status = 'pending'
      from moonq.tasks
      where id = case chore when 'claim' then subject::uuid end
    )
    order by chore, code
    limit 100
  )
  select
    'refusal' as kind,
    chore || ' ' || code as subject,
    format('the database refuses to %s %s: %s', chore, subject, message) as message,
    moonq._remedy_for_refusal(code) as remedy,
    case
      when subject ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' then subject::uuid
    end as task_id,
    null as type,
    null as queue
  from examples
$$;

create or replace function moonq._encoding_problems() returns setof moonq._problem
language sql stable as $$
  select
    'encoding' as kind,
    encoding as subject,
    format(
      'the database''s encoding is %s, so it takes text that no handler can read', encoding
    ) as message,
    'Move the schema to a database whose encoding is UTF8.' as remedy,
    null::uuid as task_id,
    null as type,
    null as queue
  from current_setting('server_encoding') encoding
  where encoding <> 'UTF8'
$$;

-- A coordinator ends its prepared transactions at once, so one of this age has been forgotten.
create or replace function moonq._forgotten_after() returns interval
language sql immutable as $$ select interval '5 seconds' $$;

-- Two-phase commit is in order while it is quick. In pg_locks, a prepared transaction has no
-- process, so its locks are found through the one that it holds on its own id.
create or replace function moonq._prepared_problems(tables oid[]) returns setof moonq._problem
language sql stable as $$
  select
    'prepared_transaction' as kind,
    gid as subject,
    format(
      'the transaction %L has been prepared since %s, and holds locks on moonq''s tables',
      gid, moonq._time_text(prepared)
    ) as message,
    format('Run `commit prepared %1$L` or `rollback prepared %1$L`.', gid) as remedy,
    null::uuid as task_id,
    null as type,
    null as queue
  from pg_catalog.pg_prepared_xacts x
  where database = current_database()
    and prepared < now() - moonq._forgotten_after()
    and exists (
      select
      from pg_catalog.pg_locks own
      join pg_catalog.pg_locks held using (virtualtransaction)
      where own.transactionid = x.transaction
        and own.pid is null
        and held.relation = any (tables)
    )
  limit 100
$$;

create or replace function moonq._trigger_problems(tables oid[]) returns setof moonq._problem
language sql stable as $$
  select
    'disabled_trigger' as kind,
    tgrelid::regclass::text as subject,
    format(
      'moonq''s trigger "%s" on %s is disabled, so tasks may wait for ever',
      min(tgname), tgrelid::regclass
    ) as message,
    'Run `moonq migrate`.' as remedy,
    null::uuid as task_id,
    null as type,
    null as queue
  from pg_catalog.pg_trigger t
  join pg_catalog.pg_proc p on p.oid = t.tgfoid
  where tgrelid = any (tables)
    and pronamespace = 'moonq'::regnamespace
    and tgenabled not in ('O', 'A') -- those two fire in an ordinary session
  group by tgrelid
$$;

-- Entry point: reader
create or replace function moonq._database_problems()
returns table (
  key text, kind text, subject text, message text, remedy text, task_id uuid, type text, queue text
) language plpgsql stable as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  tables constant oid[] := moonq._tables();
begin
  return query
  select p.kind || ':' || p.subject, p.*
  from (
    select * from moonq._row_security_problems(tables)
    union all select * from moonq._refusal_problems()
    union all select * from moonq._encoding_problems()
    union all select * from moonq._prepared_problems(tables)
    union all select * from moonq._trigger_problems(tables)
  ) p;
end $$;
