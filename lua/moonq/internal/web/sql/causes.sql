-- The latest $1 failed attempts, by type, kind and cause: the first line of the message, with a
-- mark in place of each id, number and quoted value.
with latest as (
  select f.task_id, f.kind, f.failed_at, t.type, t.status,
    split_part(left(f.message, 300), e'\n', 1) as line
  from (select * from moonq.failures order by failed_at desc limit $1) f,
    lateral (select type, status from moonq.tasks where id = f.task_id offset 0) t
), causes as materialized (
  select line, regexp_replace(
    line, '"[^"]*"|[\w.+-]+@[\w.-]+|\m[0-9a-f]{8}[0-9a-f-]*\M|\m0x\w+|(?<!lua:)\m\d+(\.\d+)*',
    '…', 'g'
  ) as cause
  from (select distinct line from latest) lines
)
select type, kind, cause, count(*) as attempts, count(distinct task_id) as tasks,
  count(distinct task_id) filter (where status = 'error') as given_up,
  date_part('epoch', min(failed_at)) as first_at, date_part('epoch', max(failed_at)) as last_at,
  (array_agg(task_id order by failed_at desc))[1] as example_id,
  (array_agg(line order by failed_at desc))[1] as example,
  (sum(count(*)) over ())::bigint as all_attempts, count(*) over () as all_causes
from latest full join causes using (line) -- a full join is never a nested loop
group by type, kind, cause order by attempts desc, last_at desc limit 100
