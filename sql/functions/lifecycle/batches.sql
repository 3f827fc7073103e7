-- The end of a transactional batch.

-- The batch's last statement. The handler's writes belong to all of the batch's tasks, so they must
-- not commit unless this claim still holds every one. Returns whether other tasks may now be ready.
-- Entry point: worker
create or replace function moonq._commit_batch(
  ids uuid[], tokens bigint[], results jsonb[], user_messages text[]
) returns boolean
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  marked record;
begin
  marked := moonq._mark_done(ids, tokens, results, user_messages);
  if marked.moved < cardinality(ids) then
    raise sqlstate 'MQ001' using message = 'this attempt no longer holds every task of its batch';
  end if;
  return marked.freed;
end $$;

-- Says which tasks made `_commit_batch` fail, by their positions in `ids`. The batch is then run
-- again without them.
-- Entry point: worker
create or replace function moonq._not_held(ids uuid[], tokens bigint[]) returns setof integer
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  return query
  select o.nth::integer
  from unnest(ids, tokens) with ordinality o (id, token, nth)
  where (select moonq._holds(status, _token, o.token) from moonq.tasks where id = o.id) is not true;
end $$;
