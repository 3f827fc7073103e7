-- $1 tasks over the last day, 97% of them with the status $2. Each has the id that it would have
-- been given then. Some have a tenant, a serial key, meta or a parent.
insert into moonq.tasks (
  id, type, queue, status, _wait, payload, error, limit_key, serial_key, meta, parent_id,
  created_at, run_at, finished_at
)
select id, case when n < 10 then 'rare' else 'type' || n % 12 end, 'queue' || n % 4,
  status, case status when 'waiting' then 'signal' end,
  jsonb_build_object('to', 'user' || n || '@example.com', 'template', 'welcome'),
  case status when 'error' then 'handler.lua:7: order ' || n || ' was refused' end,
  case when n % 3 = 0 then 'tenant' || n % 3000 end,
  case when n % 50 = 0 and moonq._is_finished(status) then 'line' || n end,
  case when n % 20 = 0 then jsonb_build_object('user', n, 'region', 'eu') end,
  case when n between 100 and 400 then '00000000-0000-7000-8000-000000000000'::uuid end,
  at, at, case when moonq._is_finished(status) then at + interval '1 s' end
from generate_series(1, $1::int) n, lateral (
  select now() - interval '1 day' * (1 - n::float8 / $1::int) as at,
    coalesce((array['error', 'waiting', 'pending', 'done'])[n % 101], $2) as status
) task, lateral (
  select rpad(lpad(to_hex((extract(epoch from at) * 1000)::bigint), 12, '0'), 32, '0')::uuid as id
) dated
