-- What a task's status means.

create or replace function moonq._is_finished(status text) returns boolean
language sql immutable as $$ select status in ('done', 'error', 'cancelled') $$;
