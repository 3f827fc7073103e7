-- Splitting a batch whose tasks go back to the queue.
--
-- A worker splits a failed batch by itself, and keeps its tasks meanwhile. That won't do if the
-- worker is lost, or if a limit has to count each run. The tasks then become pending, each with a
-- `_batch_limit`. A worker puts such a task in no batch that is larger, and doesn't let that batch
-- wait to fill. The mark goes when the task gets an outcome of its own.

create or replace function moonq._batch_limit_after(verdict text, earlier integer, given integer)
returns integer language sql immutable as $$
  select case
    when verdict in ('release', 'unstarted', 'lost', 'lost_in_batch') then least(earlier, given)
  end
$$;

-- Under a statement_timeout, a lost worker's tasks go back in several portions. This notes how many
-- it had of each type, so that the portions are split as the whole would be.
create or replace function moonq._note_lost_together(worker bigint) returns void
language plpgsql as $$
begin
  perform set_config('moonq._lost_together', jsonb_object_agg(type, tasks)::text, true)
  from (
    select type, count(*) as tasks
    from moonq.tasks
    where status = 'running' and _worker = worker
    group by type
  ) counted;
end $$;

-- Changes `lost` to `lost_in_batch` in the outcomes of tasks that may have been in a batch.
--
-- Nobody knows which task took the worker down, or whether its batch had even started. So none
-- pays, and each comes back in a batch of half the size. Only a task that was claimed to run at
-- once and by itself is to blame.
create or replace function moonq._split_lost_batches(outcomes jsonb) returns jsonb
language plpgsql as $$
declare
  noted constant jsonb := nullif(current_setting('moonq._lost_together', true), '');
begin
  return (
    with judged as (
      select outcome, task.*,
        coalesce(
          (noted ->> task.type)::bigint, count(*) over (partition by task.type, task.worker)
        ) as lost_together
      from jsonb_array_elements(outcomes) outcome
      left join lateral (
        select t.type, t._worker as worker, least(t._batch_limit, declared.batch_size) as most
        from moonq.tasks t,
          lateral (select batch_size from moonq._types where type = t.type offset 0) declared
        where t.id = (outcome ->> 'id')::uuid
          and outcome ->> 'verdict' = 'lost'
          and declared.batch_size is not null
          and t._suspect is distinct from 'crash'
        offset 0
      ) task on true
    )
    select jsonb_agg(case
      when most > 1 then outcome || jsonb_build_object(
        'verdict', 'lost_in_batch',
        'batch_limit', (least(most, lost_together) + 1) / 2
      )
      else outcome
    end)
    from judged
  );
end $$;
