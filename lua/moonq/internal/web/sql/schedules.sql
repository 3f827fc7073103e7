select name, declared, cron, timezone, type, queue, left(error, 300) as error,
  date_part('epoch', next_at) as next_at, date_part('epoch', last_at) as last_at
from moonq._schedules s order by s.error is null, s.next_at, name limit $1
