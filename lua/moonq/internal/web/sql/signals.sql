-- The oldest $2 signals that task $1 has not taken, with up to $3 characters of each value.
select name, left(value::text, $3) as value, date_part('epoch', sent_at) as sent_at, of_all
from (
  select *, count(*) over () as of_all
  from moonq._signals
  where task_id = $1
  order by seq
  limit $2
) oldest
order by seq
