-- What a running task reports of itself.

-- Takes a list of { id, token, progress, user_message }. Returns how many it wrote: it passes over
-- a task that somebody has locked, which would hold up the others.
-- Entry point: worker
create or replace function moonq._progress(reports jsonb) returns integer
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  written uuid[];
begin
  with updated as (
    update moonq.tasks t
    set progress = coalesce(r.progress, t.progress),
      user_message = coalesce(r.user_message, t.user_message)
    from jsonb_to_recordset(reports)
      as r (id uuid, token bigint, progress float8, user_message text),
      lateral (
        select id
        from moonq.tasks
        where id = r.id and moonq._holds(status, _token, r.token)
        for no key update skip locked
      ) held
    where t.id between held.id and held.id
    returning t.id
  )
  select array_agg(id) into written from updated;
  perform moonq._tell_watchers(written);
  return coalesce(cardinality(written), 0);
end $$;
