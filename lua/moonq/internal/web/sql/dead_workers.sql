-- The latest $1 workers that died in the last day. One that was only cut off may be back.
select id, name, is_host, lost_tasks, count(*) over () as total,
  exists (select from moonq._workers w where w.id = d.id and w.expires_at > now()) as is_back,
  date_part('epoch', started_at) as started_at, date_part('epoch', seen_at) as seen_at
from moonq._dead_workers d
where d.seen_at > now() - interval '24 hours'
order by d.seen_at desc, id
limit $1
