-- Task $1 as JSON, made here so that every number in it stays exact. A column in braces is a time,
-- which tasks.lua has printed as the module does.
select to_json(task)::text as json from (
  select id, status, type, queue, payload, result, error, progress, user_message, priority, attempt,
    max_attempts, serial_key, limit_key, parent_id, meta,
    {created_at}, {run_at}, {expires_at}, {started_at}, {finished_at},
    array(
      select to_json(shown)
      from (select * from moonq.failures where task_id = t.id order by failed_at desc limit 100) f,
        lateral (select attempt, kind, message, traceback, log, worker, {failed_at}) shown
      order by f.failed_at
    ) as failures,
    array(
      select to_json(shown) from (select * from moonq.steps where task_id = t.id limit 1000) s,
        lateral (
          select name, kind, value, error, attempts, max_attempts, signal, undo, undo_id,
            undo_status, signals, awaited, timed_out, {created_at}, {wake_at}, {finished_at}
        ) shown
      order by s.created_at
    ) as steps,
    array(
      select to_json(shown)
      from (select * from moonq._signals where task_id = t.id order by seq limit 1000) g,
        lateral (select name, value, {sent_at}) shown
      order by g.seq
    ) as unread_signals,
    array(
      select to_json(c)
      from (select id, type, status from moonq.tasks where parent_id = t.id limit 1000) c
      order by c.id
    ) as children
  from moonq.tasks t where id = $1
) task
