-- The chore that completes the work of a hand-written worker, which sets only a task's status.
-- Retention needs the time too, and those who wait for the task have to be told.

create or replace function moonq._mark_finished(places tid[]) returns text[]
language plpgsql as $$
declare
  ids uuid[];
begin
  with finished as (
    update moonq.tasks
    set finished_at = clock_timestamp(), _wait = null
    where ctid = any (places)
    returning id
  )
  select array(table finished) into ids;
  perform moonq._finished(ids);
  return ids;
end $$;

-- Returns whether there may be more.
create or replace function moonq._adopt_finished(batch integer) returns boolean
language plpgsql as $$
declare
  places constant tid[] := array(
    select t.ctid
    from unnest(array['done', 'error', 'cancelled']) s (status), lateral (
      select ctid
      from moonq.tasks t
      where t.status in ('done', 'error', 'cancelled')
        and t.status = s.status
        and finished_at is null
        and not moonq._is_put_off('finish', id)
      limit batch
      for no key update skip locked
    ) t
    limit batch
  );
begin
  perform moonq._do_around_refusals('finish', places, batch);
  return cardinality(places) = batch;
end $$;
