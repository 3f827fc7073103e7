-- The latest $1 things that operators did, before the time $2 if that is given.
select role::text, actor, action, subject, tasks, date_part('epoch', at) as at,
  to_char(at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') as place
from moonq.actions a
where a.at < coalesce($2::timestamptz, 'infinity')
order by a.at desc
limit $1
