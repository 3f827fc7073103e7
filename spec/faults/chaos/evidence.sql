-- Makes tables of the diaries, which are in `diary`, an entry a row.
set work_mem = '256MB';

create unlogged table notes as select n.* from diary, jsonb_to_record(entry) as n (
  event text, task uuid, run bigint, at float8, type text, payload jsonb,
  scheduled_at timestamptz
);

-- A run was surely going on from `began` to `seen`.
create unlogged table runs as
select s.task, run, s.type, s.payload, s.payload ->> 'key' as key,
  s.scheduled_at, s.at as began, r.seen, r.returned
from notes s join (
  select run, max(at) as seen, bool_or(event = 'return') as returned from notes group by run
) r using (run)
where s.event = 'start';

-- A batch may run several times in one attempt, and a commit that was on its way may land during a
-- later run. The run that committed then stands for the attempt.
create unlogged table last_runs as select distinct on (task) r.* from runs r
left join moonq.tasks t on t.id = task and r.type = 'batched' and result -> 'run' = to_jsonb(run)
order by task, t.id is null, began desc;

-- How many limited tasks were running at each moment when that changed.
create unlogged table crowds as
select task, at, sum(change) over (order by at, change) as in_all,
  sum(change) over (partition by key order by at, change) as of_tenant
from runs, lateral (values (began, 1), (seen, -1)) edge (at, change) where type = 'limited';

-- Each time that a handler under a rate was given a task, with the claim that counted it. A claim
-- whose task never started is refunded, and so is left out.
create unlogged table paced_starts as select c.* from notes n
join paced_claims c on c.task = n.task and c.token = (n.payload ->> 'token')::bigint
where n.event = 'given';

-- How long each outcome waited to be written, as far as that fell into a spell without faults.
create unlogged table calm_waits as
select r.task, r.type,
  least(extract(epoch from t.finished_at) - booted_at, calm.at) - r.seen as seconds
from storm, notes calm
join last_runs r on r.began > (calm.payload ->> 'since')::float8 and r.seen < calm.at
join moonq.tasks t on t.id = r.task
where calm.event = 'calm' and r.returned;

analyze;
