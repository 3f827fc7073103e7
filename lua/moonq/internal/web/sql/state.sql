-- What is cheap to know, and so is read for every page that needs it.
with live as (select * from moonq._workers where expires_at > now())
select date_part('epoch', now()) as now,
  current_database()::text as database,
  array(select queue from moonq._paused limit 1000) as paused,
  (select count(distinct name) from live) as workers,
  (select coalesce(sum(concurrency), 0) from live) as slots,
  (
    select coalesce(json_agg(json_strip_nulls(to_json(s))), '[]')
    from (select distinct types, queues from live) s
  ) as services,
  (select count(*) from moonq._schedules where error is not null) as broken_schedules
