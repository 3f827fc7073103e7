-- Folds: one turn that stands in for many lanes of a fair tenant.
--
-- Each start gives all of a tenant's turns a new rank. For a tenant with tasks in 500 queues, that
-- would be 500 writes. So its turns wait in the list 'folded', in the order of their tasks and
-- without a rank. One turn of kind 'fold' has the rank. When a claim reaches that turn, it brings
-- the others out a few at a time: see claim/folds.sql.
--
-- A worker that serves only some queues can't tell whether a fold has any turns of those queues. So
-- it takes the whole fold apart, and never makes one.

create or replace function moonq._fold_name(type text, tenant text) returns text
language sql stable as $$ select format('%L %L', type, tenant) $$;

-- The turns in a fold, in order.
create or replace function moonq._folded_turns(fold moonq._turns)
returns table (ctid tid, run_at timestamptz, seq bigint) language sql stable as $$
  select ctid, run_at, seq
  from moonq._turns
  where list = 'folded'
    and holder = moonq._fold_name(fold.type, fold.tenant)
    and (urgency, rank) = (fold.urgency, 0)
    and (run_at, seq) >= (fold.run_at, fold.seq)
  order by run_at, seq
$$;

-- Moves all the turns of a fold to the list 'fair'. Returns those that the worker serves.
create or replace function moonq._dissolve(
  fold moonq._turns, request moonq._request, out turns tid[]
) language plpgsql as $$
begin
  with brought_out as (
    update moonq._turns
    set list = 'fair', holder = '', rank = fold.rank, author = default
    where ctid = any (array(
      select ctid
      from moonq._turns
      where ctid = any (array(select ctid from moonq._folded_turns(fold)))
      for update skip locked
    ))
    returning ctid, type, queue
  )
  select array_agg(ctid) into turns from brought_out where moonq._serves(request, type, queue);
end $$;
