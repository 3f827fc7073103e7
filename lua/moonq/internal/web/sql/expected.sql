-- Up to $1 pairs of queue and type that may soon have tasks: those of schedules and live workers.
select queue, type
from (
  select queue collate "C", type collate "C", 1 as rank
  from moonq.schedules
  union all
  select queue collate "C", type collate "C", 2
  from moonq._workers, unnest(coalesce(queues, '{default}')) queue, unnest(types) type
  where expires_at > now()
) pairs
group by queue, type
order by min(rank), queue, type
limit $1
