-- These have a new name, arguments or results. See functions/waking/ and functions/lifecycle/.
drop trigger if exists _at_commit on moonq.tasks;
drop function if exists
  moonq._at_commit, moonq._arm, moonq._disarm, moonq._complete, moonq._mark_done;
