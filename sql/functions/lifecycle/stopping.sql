-- Attempts that were cancelled or deleted, but whose handler may still be running.
--
-- Such an attempt has a row in _stopping. Until that row goes, the attempt keeps its place at the
-- front of its line and its share of any limit, and its task's undos wait.

-- Asks the hosts to stop these running tasks. A worker that claims through the module can't stop a
-- handler. So its task is waited for only if an undo could otherwise overtake the step it undoes.
create or replace function moonq._stop(running moonq.tasks[]) returns void
language plpgsql as $$
begin
  insert into moonq._stopping (task_id, token, worker, type, queue, serial_key, limit_key)
  select t.id, t._token, t._worker, t.type, t.queue, t.serial_key, t.limit_key
  from unnest(running) t
  where (select is_host from moonq._workers w where w.id = t._worker)
    or moonq._owes_undo(t.id)
  on conflict do nothing;
  if found then
    notify moonq_stop;
  end if;

  perform moonq._free_slots(array_agg(type), array_agg(queue), array_agg(limit_key)),
    moonq._wake()
  from unnest(running)
  where _limited
  having count(*) > 0;
end $$;

-- Deals with outcomes that were fenced. Such an outcome is not recorded, but it does show that its
-- handler has stopped, so whatever waited for that may go on.
--
-- Returns the tasks that have lost their claim. A task that still has the same token is not among
-- them: its outcome was recorded before, and has only been sent a second time.
create or replace function moonq._reject_outcomes(ids uuid[], tokens bigint[]) returns uuid[]
language plpgsql as $$
declare
  stopped moonq._stopping;
begin
  for stopped in
    delete from moonq._stopping s
    using unnest(ids, tokens) o (id, token)
    where s.task_id between o.id and o.id
      and s.token = o.token
    returning s.*
  loop
    perform
      moonq._leave_lines(array[stopped.serial_key]),
      moonq._free_slots(array[stopped.type], array[stopped.queue], array[stopped.limit_key]);

    -- The task may have been retried meanwhile, and be waiting for this attempt to stop.
    insert into moonq._reviews (kind, key)
    values ('task', stopped.task_id);
  end loop;

  return array(
    select o.id
    from unnest(ids, tokens) o (id, token)
    where (select t._token from moonq.tasks t where t.id = o.id) is distinct from o.token
  );
end $$;
