-- Task $1 for its page, with up to $2 characters of each value.
select id, status, type, queue, priority, attempt, progress, serial_key, limit_key, parent_id,
  coalesce(max_attempts, _max_attempts) as max_attempts,
  left(error, 4000) as error, left(user_message, 4000) as user_message,
  left(payload::text, $2) as payload, left(result::text, $2) as result, meta::text,
  date_part('epoch', created_at) as created_at, date_part('epoch', run_at) as run_at,
  date_part('epoch', started_at) as started_at, date_part('epoch', finished_at) as finished_at,
  date_part('epoch', expires_at) as expires_at,
  (select name from moonq._workers w where w.id = t._worker and t.status = 'running') as worker,
  exists (
    -- Past so many children, it takes one of the rest to be unfinished, and stops looking.
    select
    from (select status, row_number() over () as nth from moonq.tasks where parent_id = t.id) child
    where status in ('pending', 'waiting', 'running') or nth > 5000
  ) as may_have_unfinished_children
from moonq.tasks t where id = $1
