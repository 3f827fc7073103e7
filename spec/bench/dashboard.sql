-- :count tasks over the last day, 96% of them with the status :'bulk', in 12 types and 4 queues.
set session_replication_role = replica; -- no triggers, which refuse running and waiting tasks
truncate moonq.tasks, moonq.failures, moonq._workers, moonq._steps, moonq._journal;

insert into moonq.tasks (
  id, type, queue, payload, status, attempt, error, _wait, _worker, limit_key, serial_key, meta,
  created_at, run_at, started_at, finished_at
)
select (lpad(to_hex((extract(epoch from at) * 1000)::bigint), 12, '0')
    || right(gen_random_uuid()::text, 22))::uuid,
  case when n % 500000 = 1 then 'rare' else 'type' || n % 12 end, 'queue' || n % 4,
  jsonb_build_object('user_id', n, 'template', 'welcome'), status, (status <> 'pending')::int,
  case status when 'error' then 'handler.lua:7: order ' || n || ' was refused' end,
  case status when 'waiting' then 'signal' end, case status when 'running' then 1 end,
  'tenant' || n % 100, case when n % 101 = 4 then 'cart' || n % 100 end,
  case when n % 10 = 0 then '{"region": "eu"}'::jsonb end,
  at - interval '2 s', at - interval '2 s',
  case when status <> 'pending' then at - interval '1 s' end,
  case when status in ('done', 'error', 'cancelled') then at end
from generate_series(1, :count) n, lateral (
  select now() - interval '1 day' * (1 - n::float8 / :count) as at,
    case when n % 10007 = 0 then 'running' else coalesce(
      (array['error', 'waiting', 'pending', 'done'])[n % 101], :'bulk'
    ) end as status
) task;

update moonq.tasks set parent_id = (select id from moonq.tasks order by id limit 1)
where status = 'waiting';

insert into moonq._steps (task_id, name, kind, signal, signals)
select id, 'approval', 'signal', 'approved', '{approved}'
from moonq.tasks
where status = 'waiting';

insert into moonq._journal (role, action, subject)
select 'bench', 'pause', jsonb_build_object('queue', n)
from generate_series(1, :count / 20) n;

insert into moonq.failures (task_id, attempt, kind, message, traceback, failed_at)
select id, attempt, 'error', error, repeat(e'\thandler.lua:7: in function ''run''\n', 8),
  finished_at
from (select id, error, finished_at from moonq.tasks where status = 'error') t,
  generate_series(1, 5) attempt;

-- One more task in each lane, through the triggers, so that the scheduler knows of every lane.
reset session_replication_role;
insert into moonq.tasks (type, queue, priority, limit_key, payload, run_at)
select type, queue, priority, limit_key, '{}', min(run_at)
from moonq.tasks
where status = 'pending'
group by type, queue, priority, limit_key;

insert into moonq._workers (id, name, is_host, types, concurrency, lease, expires_at)
values (1, 'bench', true, array(select 'type' || generate_series(0, 11)), 200, '1h', now() + '1h');
select moonq.set_limit(queue => 'queue1', concurrency => 100, rate => '100/s');
select moonq.set_limit(type => 'type1', concurrency => 5, per_key => true);
select moonq.schedule('nightly', '0 2 * * *', 'type1');
vacuum analyze moonq.tasks, moonq.failures;
