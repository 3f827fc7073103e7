-- Turns that wait for a limit are in the list 'limited' or 'limited_fair', under their bucket's
-- name, where no claim reads them. This brings them back.

-- Moves the first `most` of a bucket's plain or fair turns to the list that claims read. Returns
-- the place of the first turn that still waits, or null if none does.
--
-- The lanes that it lets go may not use the bucket's room: another limit may hold them, or no
-- worker may serve them. The lanes behind them must not then wait for ever. So it also puts a
-- reminder in the list that claims read, at the place of the first turn that still waits. The claim
-- that gets that far looks at the bucket again.
create or replace function moonq._let_go(bucket moonq._buckets, are_fair boolean, most integer)
returns moonq._place language plpgsql as $$
declare
  waiting constant moonq._list := case when are_fair then 'limited_fair' else 'limited' end;
  ready constant moonq._list := case when are_fair then 'fair' else 'plain' end;
  floor constant moonq._place :=
    case when are_fair then bucket.first_fair else bucket.first_plain end;
  next_place moonq._place;
begin
  with first_turns as (
    select ctid, urgency, rank, run_at, seq
    from moonq._turns
    where list = waiting
      and holder = bucket.name
      and (urgency, rank, run_at, seq) >= (floor.urgency, floor.rank, floor.run_at, floor.seq)
    order by urgency, rank, run_at, seq
    limit most + 1
    for update skip locked
  ), moved as (
    update moonq._turns
    set list = ready, holder = '', author = default
    where ctid = any (array(select ctid from first_turns limit most))
  )
  insert into moonq._turns (list, kind, urgency, rank, run_at, seq, type, queue, tenant)
  select ready, 'reminder', urgency, rank, run_at, seq, bucket.type, bucket.queue, bucket.tenant
  from first_turns
  offset most
  returning urgency, rank, run_at, seq into next_place;
  return case when found then next_place end;
end $$;

-- A row if any turn waits for this bucket.
create or replace function moonq._any_limited_turn(bucket text) returns setof boolean
language sql stable as $$
  select true
  from unnest('{limited,limited_fair}'::moonq._list[]) waiting,
    lateral (select from moonq._turns where list = waiting and holder = bucket limit 1) turn
  limit 1
$$;
