-- The latest $2 failed attempts of task $1.
select attempt, kind, worker, left(message, 16384) as message, left(traceback, 16384) as traceback,
  right(log, 65536) as log, date_part('epoch', failed_at) as failed_at
from moonq.failures f where task_id = $1 order by f.failed_at desc limit $2
