-- The calls that a host made in format 1, where they differ from other formats.
create function pg_temp.claim(type text, host integer, count integer default 1) returns void
language sql as $$
  select moonq._take(host, host, array[type], '{20}', '{}', null, count, count, true, null)
$$;

create function pg_temp.spawn_and_await(parent uuid, name text) returns void
language sql as $$
  select moonq._spawn(parent, 1, name, 'plain', to_jsonb(name), '{}');
  select moonq._await(parent, 1, array(select id from moonq.tasks where parent_id = parent));
$$;

create function pg_temp.release_limited() returns void
language sql as $$ select moonq._unpark() $$;
