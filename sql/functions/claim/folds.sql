-- When a fair round opens a fold, and when it makes one. turns/folding.sql says what a fold is.

-- The lanes of these fair turns, and some more that it brings out of their folds.
--
-- A fold is opened if it comes before all of its tenant's other turns of that type. Its first few
-- turns are brought out, and its place moves on to the next turn that is still in it. If none is,
-- the fold becomes a lane without tasks, which is kept for this round because it has the tenant's
-- rank.
--
-- Turns that wait for a limit are left out of that comparison. Otherwise an early turn in a paused
-- queue would keep the fold shut for ever.
create or replace function moonq._unfolded_lanes(
  turns tid[], request moonq._request, out lanes moonq._lane[]
) language plpgsql as $$
declare
  share constant integer := ceil(request.reach::float8 / greatest(cardinality(turns), 1));
  folds moonq._turns[] := array(
    select first.turn
    from (
      select distinct on (tenant, type) t as turn
      from moonq._turns t
      where ctid = any (turns) and (kind = 'fold' or list is distinct from 'limited_fair')
      order by tenant, type, run_at, seq, kind
    ) first
    where (first.turn).kind = 'fold'
  );
  fold moonq._turns;
  next record;
begin
  for f in 1..cardinality(folds) loop
    fold := folds[f];
    if request.queues is not null then
      turns := turns || moonq._dissolve(fold, request);
      folds[f].seq := null;
      continue;
    end if;
    select array_agg(ctid) as turns, array_agg(run_at) as run_ats, array_agg(seq) as seqs
    into next
    from (select * from moonq._folded_turns(fold) limit share + 1) first_turns;
    turns := turns || next.turns[:share];
    folds[f].run_at := next.run_ats[share + 1];
    folds[f].seq := next.seqs[share + 1];
  end loop;

  lanes := moonq._lanes_of(turns, null, request);
  foreach fold in array folds loop
    for n in 1..cardinality(lanes) loop
      continue when not (lanes[n]).is_fold
        or ((lanes[n]).tenant, (lanes[n]).type) <> (fold.tenant, fold.type);
      lanes[n].is_fold := fold.seq is not null;
      lanes[n].place.run_at := coalesce(fold.run_at, (lanes[n]).place.run_at);
      lanes[n].place.seq := coalesce(fold.seq, (lanes[n]).place.seq);
    end loop;
  end loop;
end $$;

-- If a tenant has more than three lanes of one type, this marks them as crowded, so that their next
-- turns go into a fold. It adds one more lane, which will be that fold's turn.
--
-- Lanes that wait for a bucket are folded only with others that wait for the same one. Their fold
-- then waits for it too.
create or replace function moonq._fold_crowds(inout lanes moonq._lane[], request moonq._request)
language plpgsql as $$
declare
  crowd record;
  fold moonq._lane;
  n integer;
begin
  if cardinality(lanes) <= 3 or request.queues is not null then
    return;
  end if;

  for crowd in
    select
      array_agg(ordinality::integer) as numbers,
      -- The fold takes exactly the place of its first lane. A bucket remembers the place of the
      -- first lane that waits for it, and would never let go of a turn before that.
      (array_agg(place order by (place).run_at, (place).seq))[1] as first
    from unnest(lanes) with ordinality
    where is_fair and has_locked_tasks is not true
    group by tenant, type, holder
    having count(*) > 3
  loop
    fold := lanes[crowd.numbers[1]];
    fold.is_fold := true;
    fold.queue := null;
    fold.turns := null;
    fold.place.run_at := (crowd.first).run_at;
    fold.place.seq := (crowd.first).seq;
    lanes := lanes || fold;

    -- An old fold among them becomes a lane without tasks, whose turns are dropped.
    foreach n in array crowd.numbers loop
      lanes[n].is_crowded := true;
      lanes[n].is_fold := false;
    end loop;
  end loop;
end $$;
