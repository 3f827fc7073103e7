-- Fills a released database with tasks in every state, by the calls that its producers and hosts
-- made. Each task's payload is its name. Host 1 is alive, and host 2 has died.
create function pg_temp.id(name text) returns uuid language sql
return (select id from moonq.tasks where payload = to_jsonb(name));

-- Enqueues a task and claims it.
create function pg_temp.start(type text, name text, host integer, serial_key text default null)
returns void language plpgsql as $$
begin
  perform moonq.enqueue(type, to_jsonb(name), serial_key => serial_key);
  perform moonq._resolve_due();
  perform pg_temp.claim(type, host);
  assert (select status from moonq.tasks where id = pg_temp.id(name)) = 'running', name;
end $$;

create function pg_temp.settle(name text, verdict text, delay float8 default null) returns void
language sql as $$
  select moonq._settle(jsonb_build_array(jsonb_build_object(
    'id', pg_temp.id(name), 'token', 1, 'verdict', verdict, 'delay', delay, 'message', 'it broke'
  )))
$$;

select moonq._beat(host, 'old:' || host, true, '{plain, flow, limited, paced}', null, 10, true, 0.5)
from generate_series(1, 2) host;
update moonq._workers set expires_at = now() + '1 day';

-- A cron expression whose tick is months away, on whatever day the specs run.
create function pg_temp.yearly() returns text language sql
return to_char(now() + interval '6 months', '"0 0 1" FMMM "*"');

select moonq._declare(format('[
  {"type": "plain", "topics": ["news"]},
  {"type": "limited", "limits": [{"concurrency": 1, "per_key": true}]},
  {"type": "nightly", "cron": {"expression": "%s", "timezone": "UTC"}}
]', pg_temp.yearly())::jsonb);

-- Finished, and between attempts
select pg_temp.start('plain', 'done', 1);
select moonq._complete(array[pg_temp.id('done')], '{1}', '{42}', '{null}');
select pg_temp.start('plain', 'error', 1);
select pg_temp.settle('error', 'fail');
select moonq.cancel(moonq.enqueue('plain', '"cancelled"'));
select pg_temp.start('plain', 'retrying', 1);
select pg_temp.settle('retrying', 'error', 3600);

-- Running, with others in line behind them or waiting for them
select pg_temp.start('plain', 'alive', 1, 'first line');
select pg_temp.start('plain', 'dead', 2, 'second line');
select pg_temp.start('plain', 'stopping', 2, 'third line');
select moonq.cancel(pg_temp.id('stopping'));
select moonq.enqueue('plain', '"behind alive"', serial_key => 'first line');
select moonq.enqueue('plain', '"behind dead"', serial_key => 'second line');
select moonq.enqueue('plain', '"behind stopping"', serial_key => 'third line');
select moonq.enqueue('plain', '"after"', after => array[pg_temp.id('done'), pg_temp.id('alive')]);

-- Workflows that have each stored a step
create function pg_temp.start_flow(name text) returns void language sql as $$
  select pg_temp.start('flow', name, 1);
  select moonq._save_step(pg_temp.id(name), 1, 'pick', 'step', '"stored"');
$$;
select pg_temp.start_flow('sleeping');
select moonq._sleep(pg_temp.id('sleeping'), 1, 'nap', 3600);
select pg_temp.settle('sleeping', 'snooze', 3600);
select pg_temp.start_flow('listening');
select moonq._take_signal(pg_temp.id('listening'), 1, 'go (signal 1)', 'go', null);
select pg_temp.settle('listening', 'signal');
select pg_temp.start_flow('timing out');
select moonq._take_signal(pg_temp.id('timing out'), 1, 'go (signal 1)', 'go', 3600);
select pg_temp.settle('timing out', 'signal');
select pg_temp.start_flow('awaiting');
select pg_temp.spawn_and_await(pg_temp.id('awaiting'), 'child');
select pg_temp.settle('awaiting', 'await');
select moonq.signal(moonq.enqueue('flow', '"signalled early"'), 'go', '"early"');

-- Held by a limit; one has been let go, and one tenant has used up its rate
select moonq.set_limit(type => 'limited', concurrency => 0, limit_key => 'barred');
select moonq.enqueue('limited', to_jsonb('held ' || n), limit_key => 'a')
from generate_series(1, 4) n;
select moonq.enqueue('limited', '"barred"', limit_key => 'barred');
select pg_temp.claim('limited', 1, 10);
select moonq._complete(array[pg_temp.id('held 1')], '{1}', '{null}', '{null}');
select pg_temp.release_limited();
select moonq.set_limit(type => 'paced', rate => '1/h', per_key => true);
select moonq.enqueue('paced', to_jsonb('paced ' || n), limit_key => 'b')
from generate_series(1, 2) n;
select pg_temp.claim('paced', 1, 10);
select moonq._complete(array[pg_temp.id('paced 1')], '{1}', '{null}', '{null}');

-- Never claimed
select moonq.enqueue('plain', '"pending"');
select moonq.enqueue('plain', '"keyed"', limit_key => 'c', queue => 'other', priority => 7);
select moonq.enqueue('plain', '"future"', delay => '1 hour');
select moonq.enqueue('plain', '"expiring"', delay => '1 hour', expires_at => now() + '30 minutes');
select moonq.enqueue('plain', '"unique"', unique_key => 'once');
select moonq.enqueue('plain', '"debounced"', debounce_key => 'burst', delay => '1 hour');
select moonq.pause('paused'), moonq.enqueue('plain', '"paused"', queue => 'paused');

select moonq.schedule('yearly', pg_temp.yearly(), 'plain', '"tick"');
select moonq.set_retention(done => '400 days', error => '400 days', cancelled => '400 days');
select moonq._resolve_due();
update moonq._workers set expires_at = now() - interval '1 s' where id = 2;
