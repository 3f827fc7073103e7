-- For `--drain`.

-- Whether a worker that serves these has nothing left that is due or running. A review that is due
-- may free such a task, so reviews are read in the same snapshot as the tasks.
-- Entry point: worker
create or replace function moonq._is_drained(types text[], queues text[]) returns boolean
language plpgsql as $$
declare
  moment constant timestamptz := clock_timestamp();
begin
  return not exists (
    select from moonq.tasks t
    where t.status = 'running' and t.type = any (types) and (t.queue = any (queues)) is not false
  ) and not exists (
    select from moonq.tasks t
    where t.status = 'pending' and t.type = any (types) and t.run_at <= moment
      and (t.queue = any (queues)) is not false and t.queue not in (select queue from moonq._paused)
  ) and not exists (select from moonq._reviews where due_at <= moment + interval '50 ms');
end $$;
