-- The tasks with the ids $1, for a list. A payload is printed whole before it is cut, so the
-- largest are left out.
select id, status, type, queue, attempt, progress, _wait as wait, left(error, 300) as error,
  case when pg_column_size(payload) < 65536 then left(payload::text, 300) end as payload,
  date_part('epoch', case status when 'pending' then run_at when 'running' then started_at
    when 'waiting' then created_at else finished_at end) as at
from moonq.tasks where id = any ($1::uuid[]) order by array_position($1::uuid[], id)
