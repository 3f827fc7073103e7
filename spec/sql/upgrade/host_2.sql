-- The calls that a host made in format 2, where they differ from other formats.
create function pg_temp.claim(type text, host integer, count integer default 1) returns void
language sql as $$
  select moonq._take(
    (host, host, array[type], '{20}', '{}', null, null, null, count, 4 << 20, '{}'), count, null
  )
$$;

create function pg_temp.spawn_and_await(parent uuid, name text) returns void
language sql as $$
  select moonq._spawn(
    parent, 1, name, 'spawn', '["plain"]', jsonb_build_array(name), '[{}]', false, null
  );
  select moonq._await(parent, 1, array[id], array[id::text])
  from moonq.tasks where parent_id = parent;
$$;

-- The next claim does that, by the reminder that an outcome has left.
create function pg_temp.release_limited() returns void language sql as '';
