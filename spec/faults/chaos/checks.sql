-- Each check is a sentence, and a query for the rows that contradict it.

-- CHECK the storm gave every other check something to judge
select missing from unnest(array[
  'plain', 'transactional', 'cooperative', 'serial', 'limited', 'paced', 'workflow', 'child',
  'batched', 'program', 'fair', 'weighted', 'tick', 'committed', 'rolled back', 'lost', 'error',
  'order.refund', 'rationed', 'saga_undo', 'a calm outcome', 'a paced start', 'a rationed start'
]) missing
except (
  select type from runs union select event from notes union select kind from moonq.failures
  union select type from moonq.tasks where type ~ '^order|^saga' and status = 'done'
  union select 'a calm outcome' from calm_waits
  union select format('a %s start', type) from paced_starts
);

-- CHECK no committed task was lost
select task from notes where event = 'committed' union select task from promised
except select task from runs join moonq.tasks on id = task where returned;

-- CHECK no task that was rolled back ran
select task from runs where type not in ('child', 'tick') except select task from promised
union (select task from notes where event = 'rolled back' intersect select task from runs);

-- CHECK no task is stuck or failed
select id, type, status, attempt, _wait, error from moonq.tasks, storm
where status <> 'done' and type not in ('order', 'saga')
  and not (type = 'tick' and coalesce(_scheduled_at, run_at) > ended_at);

-- CHECK no two attempts of a task overlapped
select * from (
  select task, type, began, lag(seen) over (partition by task order by began) as other_seen
  from runs
) r where began < other_seen;

-- CHECK every result is that of its task's last attempt
select id, t.type, result, run from moonq.tasks t left join last_runs on task = id
where status = 'done' and t.type !~ '^order|^saga'
  and (returned and (result ->> 'run')::bigint = run) is not true;

-- CHECK transactional effects happened exactly once
select task, count(e.name) from (
  select task from promised where type in ('transactional', 'batched')
) p
full join (select * from effects where name = 'only') e using (task)
group by task having count(e.name) <> 1 or count(p.task) <> 1;

-- CHECK transaction steps happened exactly once
select task, array_agg(name) from promised left join effects using (task) where type = 'workflow'
group by task having array_agg(name order by name) is distinct from '{first, second}';

-- CHECK workflows kept their steps, slept, and heard their children and their signal
select task, a.detail, b.detail from effects a join effects b using (task)
where a.name = 'first' and b.name = 'second' and (
  a.detail -> 'began' = b.detail -> 'began' and (b.detail ->> 'slept')::float8 >= 0.2
  and b.detail ->> 'heard' = 'left right committed'
) is not true;

-- CHECK each order was shipped with one charge standing, or not shipped with none
select number, fate, status, units, charges, shipments, most_charges
from orders left join moonq.tasks on id = task left join stock on item = number::text
full join ledger using (number), lateral (select (fate = 'done')::int) o (due)
where most_charges > 1 or (status, 1 - units, coalesce(charges, 0), coalesce(shipments, 0))
  is distinct from (fate, due, due, due);

-- CHECK each large workflow failed, and had every step undone once
select s.task, status, steps, count(name) as undone
from sagas s join moonq.tasks on id = s.task left join effects using (task)
group by s.task, status, steps
having status <> 'error' or count(name) <> steps or count(distinct name) <> steps;

-- CHECK no outcome waited long for another
select * from calm_waits where seconds > 5;

-- CHECK no program's task paid for a shutdown, or for a lack of processes or descriptors
-- Only a program's start can wait. If `setsid` then can't fork, that is the program's own failure.
select task_id, kind, message from moonq.failures
where message ~ 'cannot run|^(setsid|\S*lua\S*) (exited|was killed by signal 15)'
  and message !~ 'setsid: fork: ';

-- CHECK each child was spawned once
select payload from runs where type = 'child' group by payload having count(distinct task) > 1;

-- CHECK no task started before those that it came after had ended
select p.task, needed.task as needed from promised p join runs using (task)
cross join unnest(p.needs) need left join last_runs needed on needed.task = need
where (needed.returned and needed.seen < runs.began) is not true;

-- CHECK tasks with a serial key ran one at a time, in order
select * from (
  select key, task, began, payload -> 'n' as n,
    lag(seen) over line as other_seen, lag(payload -> 'n') over line as other_n
  from runs where type = 'serial' window line as (partition by key order by began)
) r where began < other_seen or n < other_n;

-- CHECK no concurrency limit was exceeded
select * from crowds where in_all > 3 or of_tenant > 2;

-- CHECK no rate limit was exceeded
select * from (
  select not_after, count(*) over four as claims, not_after - min(not_before) over four as span
  from paced_starts where type = 'paced' window four as (order by not_after rows 3 preceding)
) c where claims = 4 and span < interval '50 ms';

-- CHECK a rate counted every run of a batch that was split
select * from (
  select not_after, count(*) over nine as starts, not_after - min(not_before) over nine as span
  from paced_starts where type = 'rationed' window nine as (order by not_after rows 8 preceding)
) s where starts = 9 and span < interval '100 ms';

-- CHECK fair tenants got shares by weight
-- Both tenants of a burst have a backlog for its first 160 claims, of which 120 are due to one.
select burst, count(*) filter (where side = 'heavy') as heavy from (
  select *, row_number() over (partition by burst order by nth) as place from weighted_claims
) c where place <= 160
group by burst having count(*) filter (where side = 'heavy') not between 100 and 140;

-- CHECK each tick fired once
-- The first may be passed over for a later one, as missed ticks are.
select name, tick, count(distinct task) from (
  select name, first_tick, generate_series(first_tick, ended_at, '1 minute') as tick
  from schedules, storm
) due full join (
  select payload ->> 'schedule' as name, scheduled_at as tick, task from runs, storm
  where type = 'tick' and scheduled_at <= ended_at
) fired using (name, tick)
group by name, tick, first_tick
having first_tick is null or count(distinct task) > 1 or count(task) = 0
  and (tick > first_tick or first_tick + interval '1 minute' > (select ended_at from storm));

-- CHECK the bystander got a connection whenever the server was up
-- The storm itself ends sessions, so a connection that is lost doesn't count.
select payload ->> 'why' as why from notes n
where event = 'unserved' and payload ->> 'why' ~ 'query_wait_timeout|too many|no more connections'
  and not exists (
    select from notes o where o.event = 'outage'
      and (o.payload ->> 'since')::float8 < n.at and (n.payload ->> 'since')::float8 < o.at
  );

-- CHECK the bystander's sessions kept their settings, and gained nothing
select payload #>> '{}' as state, wanted from (select * from notes where event = 'served') n
full join (values ('shop, public; mine')) w (wanted) on payload #>> '{}' = wanted
where payload is null or wanted is null;
