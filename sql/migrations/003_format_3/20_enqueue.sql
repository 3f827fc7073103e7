-- The arguments of moonq.enqueue, as its helpers pass them to one another.
create type moonq._enqueue_call as (
  type text,
  payload jsonb,
  queue text,
  priority integer,
  run_at timestamptz,
  delay interval,
  expires_at timestamptz,
  max_attempts integer,
  unique_key text,
  unique_for interval,
  debounce_key text,
  max_delay interval,
  serial_key text,
  limit_key text,
  after uuid[],
  if_dependency_fails text,
  meta jsonb
);

-- The default and the constraint mean what they did, and cost less.
alter table moonq.tasks
  -- A version 7 UUID: a random one whose first 8 bytes are replaced by 60 bits of time, in 4096ths
  -- of a millisecond, with the 4 bits of the version after the first 48.
  alter id set default encode(
    overlay(
      uuid_send(gen_random_uuid())
      placing int8send(
        overlay(
          (date_part('epoch', clock_timestamp()) * 4096000)::bigint::bit(60)
          placing b'0111' from 49 for 0
        )::bigint
      )
      from 1 for 8
    ),
    'hex'
  )::uuid,
  -- Every INSERT and UPDATE parses this anew, and one array is less to parse than six constants.
  drop constraint status_is_known,
  add constraint status_is_known
    check (status = any ('{running, done, pending, waiting, error, cancelled}'));
