-- Locking unique keys and debounce keys.

-- Locks a key until the transaction ends, making its row if need be.
create or replace function moonq._lock_key(kind text, type text, key text) returns moonq._keys
language plpgsql as $$
declare
  locked moonq._keys;
begin
  perform moonq._check_text('type', type), moonq._check_text(kind || '_key', key, 1024);
  -- An update that is not carried out still locks the row, and leaves no dead version of it.
  insert into moonq._keys as k (kind, type, key)
  values (kind, type, key)
  on conflict on constraint _keys_pkey do update set task_id = null where false
  returning * into locked;
  if not found then
    select * into locked
    from moonq._keys k
    where (k.kind, k.type, k.key) = (_lock_key.kind, _lock_key.type, _lock_key.key);
  end if;
  return locked;
end $$;

-- Locks the keys of a bulk enqueue in the one order that all of them use, so that none deadlock.
-- Entry point: producer
create or replace function moonq._lock_keys(keys jsonb) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  perform moonq._lock_key(k.kind, k.type, k.key)
  from (
    select distinct kind, type, key
    from jsonb_to_recordset(keys) as k (kind text, type text, key text)
    order by kind, type, key
  ) k;
end $$;
