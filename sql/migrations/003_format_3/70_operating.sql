-- Every task paid for this index, and only a search by date used it.
drop index moonq._tasks_misdated;

drop function if exists
  moonq._collect,
  moonq._id_at,
  moonq._tasks_to_collect,
  moonq._tasks_to_walk,
  moonq._turn_problems,
  moonq._unqualified_name,
  moonq._walk;
