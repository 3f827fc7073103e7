-- What keeps VACUUM from its work, as problems. The server tells a role when a transaction began
-- only if it is that role's own, so this is a view, which runs as the caller. The transactions of
-- other roles have no `since`, and are judged by how many transactions they are `behind`.
create or replace view moonq._snapshots as
with sessions as (
  select
    'session' as holder,
    pid::text as name,
    xact_start as since,
    greatest(age(backend_xmin), age(backend_xid)) as behind,
    'End that transaction, or run `select pg_terminate_backend(%s)`.' as remedy
  from pg_catalog.pg_stat_activity
  where (datname is null or datname = current_database())
    and pid <> pg_backend_pid()
    and backend_type is distinct from 'autovacuum worker'
), prepared as (
  select
    'prepared transaction' as holder,
    gid as name,
    prepared as since,
    age(transaction) as behind,
    'Commit it, or run `rollback prepared %L`.' as remedy
  from pg_catalog.pg_prepared_xacts
), slots as (
  select
    'replication slot' as holder,
    slot_name as name,
    null::timestamptz as since,
    age(xmin) as behind,
    'Let it catch up, or run `select pg_drop_replication_slot(%L)`.' as remedy
  from pg_catalog.pg_replication_slots
), holders as (
  select * from sessions
  union all select * from prepared
  union all select * from slots
)
select
  since,
  behind,
  holder || ' ' || name as subject,
  format(
    '%s %s holds a snapshot %s, so VACUUM cannot clear dead rows',
    holder,
    name,
    coalesce(
      to_char(since at time zone 'UTC', '"from "YYYY-MM-DD"T"HH24:MI:SS"Z"'),
      behind || ' transactions old'
    )
  ) as message,
  format(remedy, name) as remedy
from holders
where behind is not null;
