-- The time, and the transactions that may yet commit something from before it.
select date_part('epoch', now()) as now, array(
  select backend_xid::text from pg_catalog.pg_stat_activity
  where datname = current_database() and backend_xid is not null
) as writers
