-- Forgetting what operators did, or asked about, long ago.

-- Deletes the stored actions that were asked about over a day ago, and a batch of the journal's
-- old entries. Returns whether there may be more.
create or replace function moonq._prune_actions(batch integer) returns boolean
language plpgsql as $$
declare
  lapsed constant uuid[] := array(
    select id
    from moonq._actions
    where asked_at < now() - interval '1 day'
    order by asked_at
    limit batch
    for update skip locked
  );
begin
  if lapsed <> '{}' then
    delete from moonq._action_batches where action_id = any (lapsed);
    delete from moonq._action_relatives where action_id = any (lapsed);
    delete from moonq._actions where id = any (lapsed);
  end if;

  delete from moonq._journal
  where ctid = any (array(
    select ctid
    from moonq._journal
    where at < now() - interval '90 days'
    order by at
    limit batch
    for update skip locked
  ));
  return found or lapsed <> '{}';
end $$;
