select task_id, kind, attempt, t.type, left(message, 300) as message,
  date_part('epoch', failed_at) as failed_at
from (select * from moonq.failures order by failed_at desc limit 6) f,
  lateral (select type from moonq.tasks where id = f.task_id offset 0) t
order by f.failed_at desc
