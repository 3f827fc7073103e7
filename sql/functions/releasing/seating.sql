-- Giving a line to the first task in it. The caller holds the lock on the line's reviews.

-- A retry or a late commit can join a line ahead of its saved front. Resolving that join's review
-- moves the front back. Until then, the review is among those that the front's snapshot did not
-- see, and this returns the earliest task of those.
create or replace function moonq._first_join_since(line text, seen pg_snapshot)
returns table (seq bigint) language sql stable as $$
  select min(joins.seq)
  from (
    select r.seq
    from moonq._reviews r
    where r.key = line and r.joined_by >= pg_snapshot_xmax(seen)
    union all
    select r.seq
    from moonq._ended_between(seen, pg_current_snapshot()) ended (xid), lateral (
      select seq from moonq._reviews where key = line and joined_by = ended.xid offset 0
    ) r
  ) joins
$$;

-- The newest row of a line counts, even if the clock was set back.
create or replace function moonq._time_after(earlier timestamptz) returns timestamptz
language sql volatile as $$ select greatest(clock_timestamp(), earlier + '1 microsecond') $$;

-- Finds the next task in each of these lines, which have no holder, and saves it as the line's
-- front. Starting a statement costs as much as several lines do, so there is one for them all.
--
-- A front that is a few tasks behind does no harm, and saving it costs more than reading past them.
-- So among many lines, only one front in eight is saved, and any that has to move back.
create or replace function moonq._advance_fronts(reviews moonq._reviews[]) returns uuid[]
language plpgsql as $$
declare
  waiters uuid[];
begin
  with next as (
    select r.key, saved.saved_at, saved.front_seq, waiter.id, waiter.seq
    from unnest(reviews) r
      left join lateral moonq._saved_line(r.key) saved on true,
      moonq._first_join_since(r.key, saved.seen) unseen,
      moonq._first_waiter_of(r.key, least(coalesce(saved.front_seq, 0), r.seq, unseen.seq)) waiter
  ), saved as (
    insert into moonq._lines (serial_key, saved_at, front_seq, seen)
    select key, moonq._time_after(saved_at), seq, pg_current_snapshot()
    from next
    where cardinality(reviews) < 20 or hashint8(seq) % 8 = 0 or seq < front_seq
    on conflict do nothing
  )
  select array(select id from next) into waiters;
  return waiters;
end $$;

-- Gives each of these waiters its line, unless that is held up by the line's last task.
-- A task that has dependencies waits for them next. Returns the lines that it gave.
create or replace function moonq._seat(waiters uuid[]) returns text[]
language plpgsql as $$
declare
  lines text[];
  dependants uuid[];
begin
  with seated as (
    update moonq.tasks t
    set (status, _wait) = (
      select case when has_dependencies then 'waiting' else 'pending' end,
        case when has_dependencies then 'tasks' end
      from (select exists (select from moonq._any_dependency(t.id)) offset 0) d (has_dependencies)
    )
    where ctid = any (array(
      select ctid
      from moonq.tasks w
      where id = any (waiters)
        and _wait is not distinct from 'line'
        and not exists (select from moonq._stopping s where s.serial_key = w.serial_key offset 0)
        and (select true from moonq._undone_in_line(w.serial_key)) is null
      for no key update skip locked
    ))
    returning id, serial_key, _wait
  )
  select coalesce(array_agg(serial_key), '{}'), array_agg(id) filter (where _wait = 'tasks')
  into lines, dependants
  from seated;
  if dependants is not null then
    insert into moonq._reviews (kind, key) select 'task', unnest(dependants);
  end if;
  return lines;
end $$;

-- Whether a task comes after one, directly or not, that waits for a line or may be about to.
create or replace function moonq._may_need_a_line(task uuid) returns boolean
language plpgsql as $$
begin
  return exists (
    with recursive needed (id) as (
      select task
      union
      select d.needs_id
      from needed n, lateral (
        select needs_id
        from moonq._dependencies
        where coalesce(task_id) = n.id
          and state in ('new', 'armed')
          and (n.id <> task or share > 0) -- a task that awaits has started, and keeps its line
        offset 0
      ) d
    )
    select
    from needed n
    where (
      select t._wait = 'line' or t.status in ('error', 'cancelled')
      from moonq.tasks t
      where t.id = n.id
    )
  );
end $$;

-- A retried task stays behind the holder. But a holder that comes `after` it would then wait for
-- ever, so such a holder, which has not started, goes back into the line.
create or replace function moonq._unseat(holder uuid, review moonq._reviews) returns void
language plpgsql as $$
declare
  place constant tid[] := array(
    select ctid
    from moonq.tasks
    where id = holder and _wait is not distinct from 'tasks'
    for no key update skip locked
  );
begin
  if place = '{}' then
    perform moonq._review_later(review);
  else
    perform moonq._send_to_line(place);
  end if;
end $$;

-- Gives each of these lines, which have no holder, to its next task.
create or replace function moonq._fill_lines(reviews moonq._reviews[]) returns void
language plpgsql as $$
declare
  waiters constant uuid[] := moonq._advance_fronts(reviews);
  given text[];
begin
  if waiters = '{}' then
    return;
  end if;
  given := moonq._seat(waiters);
  if cardinality(given) < cardinality(waiters) then
    -- A waiter's row was locked. A line that is held up gets a review when that is over.
    perform moonq._review_later(r)
    from unnest(reviews) r
    where r.key <> all (given)
      and not moonq._is_line_held_up(r.key);
  end if;
end $$;

create or replace function moonq._review_lines(reviews moonq._reviews[]) returns void
language plpgsql as $$
declare
  line record;
  vacant moonq._reviews[];
begin
  for line in
    select r as review, holder.id as holder,
      r.seq < saved.front_seq as is_ahead_of_front, saved.saved_at, saved.seen,
      r.seq < holder.seq and holder.wait = 'tasks' as may_be_needed
    from unnest(reviews) r
      left join lateral moonq._saved_line(r.key) saved on true
      left join lateral moonq._holder_of(r.key, least(coalesce(saved.front_seq, 0), r.seq)) holder
        on true
  loop
    if line.holder is null then
      vacant := vacant || line.review;
      continue;
    end if;
    -- The line is held, so only a task that has joined it with an old place needs anything.
    if line.is_ahead_of_front then
      insert into moonq._lines (serial_key, saved_at, front_seq, seen)
      values ((line.review).key, moonq._time_after(line.saved_at), (line.review).seq, line.seen)
      on conflict do nothing;
    end if;
    if line.may_be_needed and moonq._may_need_a_line(line.holder) then
      perform moonq._unseat(line.holder, line.review);
    end if;
  end loop;
  if vacant is not null then
    perform moonq._fill_lines(vacant);
  end if;
end $$;
