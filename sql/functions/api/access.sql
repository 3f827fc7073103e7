-- Who may do what, and the settings that every entry point runs under.
--
-- A role is given a job, such as producer or admin. `moonq.grant` gives it that job's privileges,
-- and records the job in _grants so that an upgrade can grant the new functions too.

-- The job itself, and those whose privileges it needs as well. Null if there is no such job.
create or replace function moonq._included_jobs(job text) returns text[]
language sql immutable as $$
  select case job
    when 'producer' then array['producer']
    when 'reader' then array['reader']
    when 'worker' then array['producer', 'reader', 'worker']
    when 'canceller' then array['canceller']
    when 'scheduler' then array['scheduler']
    when 'admin' then array['producer', 'reader', 'worker', 'canceller', 'scheduler', 'admin']
  end
$$;

-- Each privilege that a job needs, in the words of GRANT, and whether the role has it.
create or replace function moonq._privileges(role name, job text)
returns table (privilege text, is_held boolean)
language plpgsql stable as $$
declare
  jobs constant text[] := moonq._included_jobs(job);
begin
  return query
  with readable (relation) as (
    select c.oid::regclass
    from pg_catalog.pg_class c
    where c.relnamespace = 'moonq'::regnamespace
      and c.relkind in ('r', 'v')
      and ('reader' = any (jobs) or c.relname = '_migrations')
  ), task_columns (action, name) as (
    select p.action, string_to_table(p.columns, ' ')
    from (values
      ('producer', 'insert', 'id type payload queue priority run_at expires_at max_attempts'),
      ('producer', 'insert', 'serial_key limit_key created_at meta'),
      ('producer', 'select', 'id status progress user_message result attempt run_at'),
      ('canceller', 'select', 'id status'),
      ('worker', 'update', 'status finished_at result error')
    ) p (job, action, columns)
    where p.job = any (jobs)
  ), callable (routine) as (
    select p.oid::regprocedure
    from pg_catalog.pg_proc p
    where p.pronamespace = 'moonq'::regnamespace
      and p.proname = any (array(
        select e.routine::name
        from moonq._entry_points() e
        where e.job = any (jobs)
      ))
  )
  select 'usage on schema moonq', has_schema_privilege(role, 'moonq', 'usage')
  union all
  select 'select on ' || relation, has_table_privilege(role, relation, 'select')
  from readable
  union all
  select format('%s (%I) on moonq.tasks', action, name),
    has_column_privilege(role, 'moonq.tasks', name, action)
  from task_columns
  union all
  select 'delete on moonq.tasks', has_table_privilege(role, 'moonq.tasks', 'delete')
  where 'admin' = any (jobs)
  union all
  select 'execute on routine ' || routine, has_function_privilege(role, routine, 'execute')
  from callable;
end $$;

create or replace function moonq._apply_grant(role name, job text) returns void
language plpgsql as $$
declare
  needed text;
begin
  for needed in select privilege from moonq._privileges(role, job) loop
    execute format('grant %s to %I', needed, role);
  end loop;
end $$;

-- The recorded grants that lack a privilege, with one such privilege for each.
create or replace function moonq._incomplete_grants()
returns table (role name, job text, privilege text)
language sql stable as $$
  with of_existing_roles as (
    select distinct g.role, g.job
    from moonq._grants g
    join pg_catalog.pg_roles r on r.rolname = g.role
  )
  select g.role, g.job, min(p.privilege)
  from of_existing_roles g,
    moonq._privileges(g.role, g.job) p
  where not p.is_held
  group by g.role, g.job
$$;

-- The roles that have a job's privileges but no row in _grants, each with its widest job.
--
-- A schema-only dump keeps the privileges and loses the rows, and so does emptying every table.
-- Without its row a role could not be revoked, and would not get the next version's functions. Its
-- job is recognised by a combination of privileges that only `moonq.grant` is likely to give.
create or replace function moonq._unrecorded_grants()
returns table (role name, job text)
language sql stable as $$
  with held (grantee, privilege) as (
    select a.grantee, a.privilege_type || ' ' || c.relname
    from pg_catalog.pg_class c, aclexplode(c.relacl) a
    where c.relnamespace = 'moonq'::regnamespace
    union
    select a.grantee, a.privilege_type || ' ' || c.attname
    from pg_catalog.pg_attribute c, aclexplode(c.attacl) a
    where c.attrelid = 'moonq.tasks'::regclass
    union
    select a.grantee, unnest(array['EXECUTE', 'EXECUTE ' || p.proname])
    from pg_catalog.pg_proc p, aclexplode(p.proacl) a
    where p.pronamespace = 'moonq'::regnamespace
  ), signs (job, privileges) as (
    values
      ('producer', '{INSERT serial_key}'::text[]),
      ('reader', '{SELECT failures}'),
      ('worker', '{INSERT serial_key, SELECT failures, UPDATE finished_at}'),
      ('canceller', '{EXECUTE cancel, EXECUTE _cancel}'),
      ('scheduler', '{EXECUTE schedule, EXECUTE unschedule}'),
      ('admin', '{INSERT serial_key, SELECT failures, UPDATE finished_at, DELETE tasks}')
  ), recognised as (
    select r.rolname, signs.job
    from pg_catalog.pg_roles r
    join held on held.grantee = r.oid
    cross join signs
    group by r.rolname, signs.job, signs.privileges
    having array_agg(held.privilege) @> (signs.privileges || '{SELECT _migrations, EXECUTE}')
  )
  select rolname, job
  from recognised r
  where not moonq._acts_as_owner(rolname)
    and not exists (select from moonq._grants g where g.role = r.rolname)
    and not exists (
      select
      from recognised wider
      where wider.rolname = r.rolname
        and wider.job <> r.job
        and r.job = any (moonq._included_jobs(wider.job))
    )
$$;

-- Makes the privileges and the rows of _grants agree. It writes nothing if they do.
create or replace function moonq._repair_rights() returns void
language plpgsql as $$
begin
  if exists (
    select
    from pg_catalog.pg_proc
    where pronamespace = 'moonq'::regnamespace
      and has_function_privilege('public', oid, 'execute')
  ) then
    revoke all on all routines in schema moonq from public;
  end if;

  if exists (select from moonq._unrecorded_grants()) then
    insert into moonq._grants
    select * from moonq._unrecorded_grants();
  end if;

  perform moonq._apply_grant(g.role, g.job)
  from moonq._incomplete_grants() g;
end $$;

create or replace function moonq._check_grant(role name, job text) returns void
language plpgsql as $$
begin
  if moonq._included_jobs(job) is null then
    perform moonq._refuse(
      'the job must be producer, reader, worker, canceller, scheduler or admin, not %L', job
    );
  elsif not exists (select from pg_catalog.pg_roles where rolname = role) then
    perform moonq._refuse('there is no role %L: create it first', role);
  end if;
end $$;

create or replace function moonq.grant(role name, job text) returns void
language plpgsql as $$
begin
  perform moonq._check_grant(role, job);
  perform moonq._repair_rights();
  perform moonq._apply_grant(role, job);

  insert into moonq._grants
  select role, job
  except
  select g.role, g.job from moonq._grants g;
end $$;

create or replace function moonq.revoke(role name, job text) returns void
language plpgsql as $$
begin
  perform moonq._check_grant(role, job);
  perform moonq._repair_rights();

  delete from moonq._grants g
  where g.role = "revoke".role
    and g.job = "revoke".job;

  -- Jobs share privileges, so take them all away and grant the role's other jobs again.
  if found and not moonq._acts_as_owner(role) then
    execute format('revoke all on all tables in schema moonq from %I', role);
    execute format('revoke all on all routines in schema moonq from %I', role);
    execute format('revoke all on schema moonq from %I', role);

    perform moonq._apply_grant(g.role, g.job)
    from moonq._grants g
    where g.role = "revoke".role;
  end if;
end $$;

-- Makes each entry point run with the owner's rights, and takes every right away from PUBLIC.
-- `migrate` calls it whenever it has loaded the functions.
--
-- It also sets how entry points are planned. A queue's statistics are always stale, and a plan that
-- was made for an empty table is kept when the table fills. So these settings forbid every plan
-- that reads a whole table. "Planner idioms" in sql/README.md has the rest.
create or replace function moonq._secure() returns void
language plpgsql as $$
declare
  entry regprocedure;
begin
  for entry in
    select p.oid
    from pg_catalog.pg_proc p
    where p.pronamespace = 'moonq'::regnamespace
      and p.prokind = 'f'
      and p.proname in (select routine from moonq._entry_points())
      and not p.prosecdef -- one that says `security definer` itself has chosen its own settings
  loop
    execute format(
      'alter function %s security definer set search_path = pg_catalog, pg_temp'
        ' set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off'
        ' set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off',
      entry
    );
  end loop;
  revoke all on schema moonq from public;
  revoke all on all tables in schema moonq from public;
  perform moonq._repair_rights();
end $$;
