-- The last $2 steps of task $1 before its last $4, in order, with up to $3 characters of each value
-- but the largest.
with shown as materialized (
  select name as wanted, first_write, count(*) over () as total
  from moonq._steps
  where task_id = $1
    and forgotten = 0
  order by first_write desc
  limit $2 offset $4
)
select name, kind, signal, value is not null as has_value, left(error, $3) as error,
  attempts, max_attempts, undo, undo_id, undo_status, total,
  case when pg_column_size(value) < 65536 then left(value::text, $3) end as value,
  date_part('epoch', wake_at) as wake_at, date_part('epoch', finished_at) as finished_at
from shown,
  lateral (select * from moonq.steps where task_id = $1 and name = wanted offset 0) step
order by first_write
