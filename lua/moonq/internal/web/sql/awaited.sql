-- Up to $1 pairs of signal and type that tasks wait for: those with the most tasks.
with counted as (
  select name, type, count(*), min(since) as since, min(deadline) as deadline,
    count(*) over () as total
  from moonq._awaited_signals
  where is_waiting
  group by name, type
  order by count(*) desc, name, type
  limit $1
)
select name, type, count, total,
  date_part('epoch', since) as since, date_part('epoch', deadline) as deadline
from counted
order by name, type
