-- Lines with several holders. Tasks that are loaded with triggers off stay `pending`, so each of
-- them looks like the holder of its line, and they would all run at once.

-- The first task of each of `most` lines whose keys come after `after`: its holder, or else its
-- first waiter. This reads the tasks alone, and trusts no hint.
create or replace function moonq._line_heads(after text, most integer)
returns table (line text, seq bigint, wait text, is_crowded boolean) language sql stable as $$
  with recursive heads (line, seq, wait) as (
    select after collate "C", null::bigint, null::text collate "C"
    union all
    select next.*
    from heads, lateral (
      select t.serial_key, t._seq, t._wait
      from moonq.tasks t
      where t.serial_key > heads.line and t.status in ('pending', 'running', 'waiting')
      order by t.serial_key, t._wait is not distinct from 'line', t._seq
      limit 1
    ) next
  )
  select line, seq, wait, exists (select from moonq._holder_of(line, seq + 1))
  from heads
  where seq is not null
  limit most
$$;

-- Locks up to `most` of a line's holders, to be sent back among its waiters. It spares those that
-- run. If none does, it spares the first that has ever started, or else the first.
create or replace function moonq._lock_spare_holders(line text, most integer) returns setof tid
language plpgsql as $$
begin
  return query
  with holders as materialized (
    select t.ctid as place, t.status, t.started_at, t._seq
    from moonq.tasks t
    where t.serial_key = line
      and t.status in ('pending', 'running', 'waiting')
      and (t._wait is not distinct from 'line') = (select false)
    order by t._seq
    limit most + 1
  ), spare as (
    select place, status
    from holders
    order by status = 'running' desc, started_at is not null desc, _seq
    offset 1
  )
  select t.ctid
  from moonq.tasks t
  where t.ctid = any (array(select place from spare where status <> 'running'))
    and not moonq._is_put_off('line up', t.id)
  for no key update skip locked;
end $$;

-- For a host that is starting. Healing would do the same, but perhaps after the host's first claim.
-- The bounds keep it short enough for a lease: 10,000 lines, and 50,000 tasks that are sent back.
-- Nothing here may keep a host from starting, and healing reports an error that comes again.
create or replace function moonq._mend_crowded_lines() returns void
language plpgsql as $$
declare
  most constant integer := 50000;
begin
  perform moonq._send_to_line(array(
    select moonq._lock_spare_holders(line, most)
    from moonq._line_heads('', 10000)
    where is_crowded
    limit most
  ));
exception when others or assert_failure or query_canceled then
  if sqlstate = '57014' and not moonq._has_timed_out() then
    raise;
  end if;
  raise warning 'moonq: could not check that each serial key has one holder: %', sqlerrm;
end $$;
