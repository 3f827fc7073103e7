-- The last $2 values that task $1 has emitted, with up to $3 characters of each. A string is shown
-- as its text.
select seq, attempt, left(text, $3) as value, length(text) > $3 as is_cut,
  date_part('epoch', emitted_at) as emitted_at
from (
  select seq, attempt, coalesce(value #>> '{}', 'null') as text, emitted_at
  from moonq._output
  where task_id = $1
  order by seq desc
  limit $2
) latest
order by seq
