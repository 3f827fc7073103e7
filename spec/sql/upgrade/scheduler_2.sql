-- Fills a format 2 database with what its scheduler keeps beside the tasks. Each task's payload is
-- its name. The one host has died.
select moonq._beat(1, 'old:1', true, '{shared, single, queued, plain, undo}', null, 10, true, 0.5);
update moonq._workers set expires_at = now() + '1 day';
select moonq._declare('[
  {"type": "shared", "fair": true},
  {"type": "single", "fair": true, "limits": [{"concurrency": 1}]}
]');

create function pg_temp.add(type text, tenant text, count integer, priority integer default 0)
returns void language sql as $$
  insert into moonq.tasks (type, limit_key, priority, payload)
  select type, tenant, priority, to_jsonb(concat_ws(' ', type, tenant, priority, n))
  from generate_series(1, count) n
$$;

create function pg_temp.complete(type text) returns void language sql as $$
  select moonq._complete(array[id], '{1}', '{null}', '{null}')
  from moonq.tasks t where t.type = complete.type and status = 'running'
$$;

-- Fair tenants at two priorities. Some have had starts, and one has not been ranked yet.
select moonq.set_weight('heavy', 3);
select pg_temp.add('shared', 'heavy', 30), pg_temp.add('shared', 'light', 30);
select pg_temp.claim('shared', 1, 8);
select pg_temp.complete('shared');
select pg_temp.add('shared', 'urgent', 3, 5);
select pg_temp.claim('shared', 1);
select pg_temp.complete('shared');
select pg_temp.add('shared', 'new', 3);

-- Fair lanes that wait for a type's limit, whose one slot is taken
select pg_temp.add('single', tenant, 2) from unnest('{a, b, c}'::text[]) tenant;
select pg_temp.claim('single', 1, 10);

-- Plain lanes that wait for a queue's limit, whose slot is free again, and for a paused queue
select moonq.set_limit(queue => 'narrow', concurrency => 1), moonq.pause('paused');
select moonq.enqueue('queued', to_jsonb(queue || ' ' || n), queue => queue, priority => n % 2)
from unnest('{narrow, paused}'::text[]) queue, generate_series(1, 4) n;
select pg_temp.claim('queued', 1, 10);
select pg_temp.complete('queued');

-- A failed workflow that owes two undos
select moonq.enqueue('plain', '"undone"') as undone \gset
select pg_temp.claim('plain', 1);
select moonq._save_step(:'undone', 1, step, 'step', '1', 'undo', step)
from unnest('{first, second}'::text[]) step;
select moonq._settle(jsonb_build_array(jsonb_build_object(
  'id', :'undone', 'token', 1, 'verdict', 'fail', 'message', 'it broke'
)));

-- Reviews, which a commit under REPEATABLE READ leaves to the workers
select moonq.enqueue('plain', '"front"', serial_key => 'line') as front \gset
select moonq.enqueue('plain', '"second"', serial_key => 'line');
select moonq.enqueue('plain', '"dependant"', after => array[:'front'::uuid]);
select moonq._resolve_due();
select pg_temp.claim('plain', 1);
begin isolation level repeatable read;
select pg_temp.complete('plain');
select moonq.enqueue('plain', '"third"', serial_key => 'line');
select moonq.enqueue('plain', '"alone in line"', serial_key => 'other line');
select moonq.enqueue('plain', '"late dependant"', after => array[:'front'::uuid]);
commit;

update moonq._workers set expires_at = now() - interval '1 s';
