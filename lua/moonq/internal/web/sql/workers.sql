-- A module worker has a lease for each claim, so leases are grouped by name. Of the running tasks,
-- $1 are looked at.
with running as materialized (
  select _worker, count(*)
  from (select _worker from moonq.tasks where status = 'running' limit $1) t group by _worker
)
select name, is_host, max(types) as types, max(queues) as queues, max(concurrency) as concurrency,
  bool_or(listening) as listening, bool_or(expires_at > now()) as is_live,
  coalesce(sum(running.count), 0)::bigint as running,
  (select sum(count) = $1 from running) as is_capped,
  date_part('epoch', min(started_at)) as started_at,
  date_part('epoch', max(expires_at - lease)) as seen_at
from moonq._workers w left join running on running._worker = w.id
group by name, is_host order by is_live desc, name limit $2
