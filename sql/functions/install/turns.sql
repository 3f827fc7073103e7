-- Rebuilding what claims rely on, after an upgrade or a copy that left it out.

-- Gives a turn to each lane that lacks an early enough one, and has running tasks counted.
create or replace function moonq._repair_turns() returns void
language plpgsql as $$
begin
  insert into moonq._turns select turn.* from (
    select type, queue, priority, tenant, min(run_at) as run_at, min(seq) as seq
    from (
      select type, queue, priority, coalesce(limit_key, '') as tenant, run_at, _seq as seq,
        false as is_turn
      from moonq.tasks where status = 'pending'
      union all select type, queue, priority, tenant, run_at, seq, true from moonq._turns
    ) places
    group by type, queue, priority, tenant
    having min(run_at) filter (where not is_turn)
      < coalesce(min(run_at) filter (where is_turn), 'infinity')
  ) lanes, moonq._new_turn(type, queue, priority, tenant, run_at, seq) turn;
  perform moonq._limits_changed(scope, name, null)
  from (select distinct scope, name from moonq._limits where period is null) limited
  where exists (
    select from moonq.tasks
    where status = 'running' and name = case scope when 'type' then type else queue end
      and id not in (select unnest(running) from moonq._buckets)
  );
end $$;
