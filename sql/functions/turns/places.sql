-- Places: the order of the turns within a list. It is by urgency, rank, run_at and seq.

-- Turns a priority into an urgency, which sorts the highest priority first. It is its own inverse.
--
-- An index on `priority desc` would sort the same way. But a search from a place on is a row
-- comparison, which needs all of its columns to sort in one direction.
create or replace function moonq._urgency(priority integer) returns integer
language sql immutable as $$ select ~priority $$;

-- A place that comes before every turn of this urgency.
create or replace function moonq._start_of(urgency integer) returns moonq._place
language sql immutable as $$ select row(urgency, '-infinity', '-infinity', 0)::moonq._place $$;

-- A place that comes after every turn of this urgency.
create or replace function moonq._end_of(urgency integer) returns moonq._place
language sql immutable as $$ select row(urgency, 'infinity', 'infinity', 0)::moonq._place $$;

-- The place in the list 'later' up to which turns are due.
create or replace function moonq._due_by(moment timestamptz) returns moonq._place
language sql immutable as $$ select row(0, 0, moment, 9223372036854775807)::moonq._place $$;
