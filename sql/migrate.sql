-- The moonq schema. Safe to run again, and from several processes at once.
--
-- It creates, upgrades or repairs. A dump or a test suite may have dropped any row, so the version
-- is kept in the catalog, as the default of _migrations.version. Format 1 has no default.
do $moonq$
declare
  latest constant integer := @LATEST@;
  checksum constant text := '@CHECKSUM@'; -- of the functions' source
  callers_settings constant jsonb := (
    select jsonb_object_agg(name, current_setting(name))
    from unnest('{role, search_path, lock_timeout, check_function_bodies}'::text[]) name
  );
  patience constant interval := nullif(current_setting('lock_timeout'), '0');
  callers_schemas constant name[] := current_schemas(false);
  -- What it takes to become another role. Since PostgreSQL 16, being its member may not do.
  to_set_role constant text :=
    case when current_setting('server_version_num')::integer < 160000 then 'member' else 'set' end;
  installed integer;
  schema_owner name;
  is_intact boolean := false;
  relations regclass[];
  relation regclass;
begin
if current_setting('server_encoding') not in ('UTF8', 'SQL_ASCII') then
  raise 'moonq needs a database whose encoding is UTF8, not %', current_setting('server_encoding')
    using errcode = 'MQ002';
end if;
perform pg_catalog.pg_advisory_xact_lock(1836019566, 0);

-- A name lookup could answer from a cache that was filled before the lock was granted.
select coalesce(pg_get_expr(d.adbin, 0)::integer, 1), pg_get_userbyid(c.relowner)
into installed, schema_owner
from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = c.relnamespace
  left join pg_catalog.pg_attrdef d on d.adrelid = c.oid and d.adnum = 1
where n.nspname = 'moonq' and c.relname = '_migrations';

if installed is null then
  installed := 0;
elsif greatest(installed, (select max(version) from moonq._migrations)) > latest then
  return; -- a newer program's functions must not be replaced by these
elsif not pg_has_role(schema_owner, to_set_role) then
  if installed = latest then
    return;
  end if;
  raise insufficient_privilege
    using message = format(
      'moonq: only its owner, %s, can upgrade the schema, or a role that may SET ROLE to that one',
      schema_owner
    );
else
  -- Otherwise a superuser would own the new functions, and they would run with its rights.
  perform set_config('role', schema_owner, true);
end if;
set local search_path = pg_catalog, pg_temp;
set local check_function_bodies = off;

-- An event trigger that has no search_path of its own finds its tables through the caller's. The
-- built-in names still come first.
if exists (
  select
  from pg_event_trigger t
  join pg_proc p on p.oid = t.evtfoid
  where t.evtenabled <> 'D'
    and not exists (select from unnest(p.proconfig) setting where setting like 'search_path=%')
) then
  perform set_config('search_path', string_agg(quote_ident(name), ', ' order by nth), true)
  from unnest(
    'pg_catalog'::name || array_remove(callers_schemas, 'moonq') || 'pg_temp'::name
  ) with ordinality path (name, nth);
end if;

if installed between 1 and latest - 1
  and current_setting('transaction_isolation') not in ('read committed', 'read uncommitted')
then
  raise 'moonq: an upgrade must see the latest tasks: run it after %',
    '"begin isolation level read committed"' using errcode = 'MQ002';
end if;

if installed = latest and to_regprocedure('moonq._fingerprint(text)') is not null then
  is_intact := moonq._fingerprint(checksum)
    is not distinct from obj_description('moonq._migrations'::regclass, 'pg_class');
end if;

-- Waiting for one lock while holding another could deadlock with a producer, and a long wait would
-- hold up everybody behind it. So take them all first, and if one is busy, let go of the others
-- and begin again with that one.
if not is_intact then
  relations := array(
    select oid from pg_class
    where relnamespace = to_regnamespace('moonq') and relkind in ('r', 'v')
      and pg_has_role(relowner, 'usage')
    order by relkind, oid
  );
  loop
    begin
      set local lock_timeout = '200ms';
      foreach relation in array relations loop
        -- This only locks. LOCK TABLE on a view would also lock the catalogs that the view reads.
        execute format(
          'alter table %s owner to %s',
          relation, (select relowner::regrole from pg_class where oid = relation)
        );
      end loop;
      exit;
    exception when lock_not_available or deadlock_detected then
      if clock_timestamp() > statement_timestamp() + patience then
        raise;
      end if;
      relations := relation || array_remove(relations, relation);
      perform pg_sleep(0.3);
    end;
  end loop;
  perform set_config('lock_timeout', callers_settings ->> 'lock_timeout', true);
end if;

@MIGRATIONS@

if not is_intact then
  execute $functions$
@FUNCTIONS@
  $functions$;
  perform moonq._secure();
  execute format('alter table moonq._migrations alter version set default %s', latest);
  execute format('comment on table moonq._migrations is %L', moonq._fingerprint(checksum));
end if;

perform moonq._repair();
if (select count(distinct version) from moonq._migrations) < latest then
  insert into moonq._migrations (version, breaking)
  select * from (values @RECORDS@) released (version, breaking)
  where version not in (select version from moonq._migrations);
end if;

-- The caller's transaction may go on.
perform set_config(key, value, true) from jsonb_each_text(callers_settings);
end
$moonq$;
