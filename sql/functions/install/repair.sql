-- What `migrate` uses to find and repair what a copy of the database has lost.

-- A hash that changes when the source does, or when a function, view or trigger is dropped,
-- replaced or disabled. Reloading those locks every table, so `migrate` does it only when it must.
create or replace function moonq._fingerprint(source_checksum text) returns text
language sql stable as $$
  with functions (part) as (
    select row(proname, proargtypes, prosecdef, proconfig, prosrc)::text
    from pg_catalog.pg_proc
    where pronamespace = 'moonq'::regnamespace
  ), views (part) as (
    select row(c.relname, r.ev_action)::text
    from pg_catalog.pg_rewrite r
    join pg_catalog.pg_class c on c.oid = r.ev_class
    where c.relnamespace = 'moonq'::regnamespace
      and c.relkind = 'v'
  ), triggers (part) as (
    select row(t.tgname, t.tgtype, t.tgenabled, t.tgqual, p.proname)::text
    from pg_catalog.pg_trigger t
    join pg_catalog.pg_proc p on p.oid = t.tgfoid
    where p.pronamespace = 'moonq'::regnamespace
  )
  select encode(sha256(convert_to(
    source_checksum || string_agg(part, ' ' order by part collate "C"),
    current_setting('server_encoding')
  )), 'hex')
  from (table functions union all table views union all table triggers) parts
$$;

-- Moves each sequence past the numbers that are in use. Logical replication and some restores copy
-- rows but not sequences. New tasks would then be numbered before the old ones, and overtake them.
create or replace function moonq._repair_sequences() returns void
language plpgsql as $$
declare
  numbered record;
  highest bigint;
begin
  for numbered in
    with identities (relation, attnum, sequence) as (
      select refobjid, refobjsubid, objid
      from pg_catalog.pg_depend
      where classid = 'pg_class'::regclass
        and deptype = 'i'
    ), defaults (relation, attnum, sequence) as (
      select d.adrelid, d.adnum, refobjid
      from pg_catalog.pg_depend
      join pg_catalog.pg_attrdef d on d.oid = objid
      where classid = 'pg_attrdef'::regclass
        and refclassid = 'pg_class'::regclass
    )
    select n.relation::regclass, a.attname as name, n.sequence::regclass
    from (table identities union all table defaults) n
    join pg_catalog.pg_class s on s.oid = n.sequence
    join pg_catalog.pg_attribute a on (a.attrelid, a.attnum) = (n.relation, n.attnum)
    where s.relnamespace = 'moonq'::regnamespace
      and s.relkind = 'S'
  loop
    execute format('select max(%I) from %s', numbered.name, numbered.relation) into highest;
    if highest > coalesce(pg_sequence_last_value(numbered.sequence), 0) then
      perform setval(numbered.sequence, highest);
    end if;
  end loop;
end $$;

-- Runs at the end of every `migrate`. It changes nothing in a database that has lost nothing.
create or replace function moonq._repair() returns void
language plpgsql as $$
begin
  perform moonq._repair_rights();
  perform moonq._repair_sequences();
  perform moonq._repair_dates();
end $$;
