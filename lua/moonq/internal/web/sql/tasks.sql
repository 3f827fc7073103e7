-- Looks at the next $5 tasks of an index, and returns up to $6 rows: the tasks that match $1 to $4,
-- and the last one that it looked at. listing.lua fills in the braces.
select stretch.matches, nth, nth - first_tie + 1 as nth_tie, t.*
from (
  select id, row_number() over place as nth, rank() over place as first_tie,
    ($1::text is null or status = $1) and ($2::text is null or type = $2)
      and ($3::text is null or queue = $3)
      and ($4::text is null or coalesce(strpos(left(error, 1000), $4) > 0, false)) as matches
  from (select * from moonq.tasks where {range} {skip}) t
  window place as ({order} rows unbounded preceding)
  limit $5
) stretch, lateral (
  select json_build_array({key}) as key, id, status, type, queue, attempt, progress,
    _wait as wait, left(error, 300) as error,
    case when pg_column_size(payload) < 2000 and pg_column_compression(payload) is null
      then left(payload::text, 300) end as payload,
    date_part('epoch', case status when 'pending' then run_at when 'running' then started_at
      when 'waiting' then created_at else finished_at end) as at
  from moonq.tasks where id = stretch.id offset 0
) t
where matches or nth = $5
limit $6
