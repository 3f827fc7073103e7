-- Doing a chore on all rows but those that the database refuses. See base/refusals.sql.

-- Does a chore on rows that the caller has locked: reviews for 'release', and tasks for the others.
-- Returns the subjects that it dealt with.
create or replace function moonq._do_to_rows(chore text, places tid[], batch integer)
returns text[] language plpgsql as $$
begin
  case chore
    when 'release' then return moonq._resolve(places, batch, most_keys => cardinality(places));
    when 'rescue' then return moonq._give_verdict(places, 'lost');
    when 'expire' then return moonq._mark_expired(places);
    when 'finish' then return moonq._mark_finished(places);
    when 'prune' then return moonq._delete_tasks(places);
    when 'line up' then return moonq._send_to_line(places);
    when 'unblock' then return moonq._take_out_of_line(places);
  end case;
end $$;

create or replace function moonq._put_off_row(chore text, place tid, code text, message text)
returns void language plpgsql as $$
begin
  if chore = 'release' then
    update moonq._reviews
    set due_at = moonq._note_refusal(chore, key, code, message)
    where ctid = place;
  else
    perform moonq._note_refusal(chore, id::text, code, message)
    from moonq.tasks
    where ctid = place;
  end if;
end $$;

-- If the chore is refused, this does each half of the rows, until the row at fault is alone.
-- Returns how many subjects it dealt with.
create or replace function moonq._do_around_refusals(chore text, places tid[], batch integer)
returns integer language plpgsql as $$
declare
  half constant integer := cardinality(places) / 2;
  subjects text[];
begin
  if places = '{}' then
    return 0;
  end if;
  subjects := moonq._do_to_rows(chore, places, batch);
  perform moonq._check_constraints();
  delete from moonq._refusals r
  where r.subject = any (subjects) and r.chore || '' = _do_around_refusals.chore;
  return cardinality(subjects);
exception when others or assert_failure then
  -- A trigger may be broken for some rows only, and putting a chore off costs a task nothing.
  if moonq._error_kind(sqlstate) = 'transient' then
    raise;
  elsif half = 0 then
    perform moonq._put_off_row(chore, places[1], sqlstate, sqlerrm);
    return 0;
  end if;
  return moonq._do_around_refusals(chore, places[:half], batch / 2)
    + moonq._do_around_refusals(chore, places[half + 1:], batch / 2);
end $$;
