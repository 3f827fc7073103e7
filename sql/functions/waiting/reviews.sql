-- Reviews: notes that a waiting task may be free to go.
--
-- Whoever changes what a task may be waiting for adds a row to _reviews, and locks nothing, so
-- producers and finishers never block or deadlock one another. A transaction resolves its own
-- reviews as it commits, and workers resolve those that it leaves: see releasing/.
--
-- A review is resolved under an advisory lock on its key, which is held until the commit. Of two
-- transactions that race, the later one therefore either sees the other's change, or can't get the
-- lock and puts its review off.
--
--   kind        key            what has happened
--   line        a serial key   a task has joined the line (`seq`), or left it
--   task        a task's id    anything: it has new dependencies or a signal, or was suspended
--   timeout     a task's id    the deadline of its wait is `due_at`
--   dependency  a task's id    one of its dependencies was settled, which is worth `progress`
--   progress    a task's id    it is owed `progress`
--   ended       a task's id    it has ended, and its dependants from `resume_at` on must be told

-- When to try again what has been put off since then. Most locks are those of a commit, so the
-- first try is at once. The pauses then grow from 5 ms to a second.
create or replace function moonq._next_try(put_off_since timestamptz) returns timestamptz
language sql volatile as $$
  select clock_timestamp() + case
    when put_off_since is null then interval '0'
    else least(greatest((clock_timestamp() - put_off_since) / 10, '5 ms'), '1 s')
  end
$$;

-- Puts back reviews that were taken and can't be resolved now, for a worker to try again.
create or replace function moonq._review_later(variadic reviews moonq._reviews[]) returns void
language plpgsql as $$
begin
  insert into moonq._reviews (kind, key, progress, seq, joined_by, resume_at, put_off_since, due_at)
  select kind, key, progress, seq,
    case when seq is not null then pg_current_xact_id() end,
    resume_at,
    coalesce(put_off_since, clock_timestamp()),
    moonq._next_try(put_off_since)
  from unnest(reviews);
end $$;
