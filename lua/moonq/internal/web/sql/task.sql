-- Task $1 for its page. A value that is stored in more than 32 kB could take long to print.
select id, status, type, queue, priority, attempt, progress, serial_key, limit_key, parent_id,
  coalesce(max_attempts, _max_attempts) as max_attempts, _wait as wait,
  left(error, 4000) as error, left(user_message, 4000) as user_message,
  case when pg_column_size(payload) < 32768 then left(payload::text, $2) end as payload,
  case when pg_column_size(result) < 32768 then left(result::text, $2) end as result,
  result is not null as has_result,
  date_part('epoch', created_at) as created_at, date_part('epoch', run_at) as run_at,
  date_part('epoch', started_at) as started_at, date_part('epoch', finished_at) as finished_at,
  date_part('epoch', expires_at) as expires_at,
  (select name from moonq._workers w where w.id = t._worker and t.status = 'running') as worker,
  exists (select from moonq._paused p where p.queue = t.queue) as paused,
  exists (
    select from moonq._workers w where w.expires_at > now() and t.type = any (w.types)
      and (w.queues is null or t.queue = any (w.queues))
  ) as served,
  array(
    select needs_id from moonq._dependencies where task_id = t.id and state in ('armed', 'new')
    limit 10
  ) as needs
from moonq.tasks t where id = $1
