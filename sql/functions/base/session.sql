-- The sessions that handlers and the dashboard use.

-- Has the server stop a statement whose client has died. A server on Windows can't, and says so.
-- Entry point: reader
create or replace function moonq._stop_with_client(is_local boolean) returns void
language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  ignored text; -- unlike PERFORM, an assignment starts no executor
begin
  ignored := set_config('client_connection_check_interval', '500ms', is_local);
exception when invalid_parameter_value then
  return;
end $$;

-- Clears what a handler left in its session. DISCARD ALL would also throw the cached plans away.
-- Never for a pooler's session, where it would clear what other clients rely on.
-- Entry point: worker
create or replace procedure moonq._reset() language plpgsql as $$
declare
  can_check_client constant boolean :=
    pg_catalog.current_setting('client_connection_check_interval') operator(pg_catalog.<>) '0';
  ignored pg_catalog.text;
begin
  reset session authorization;
  reset role;
  reset all;
  unlisten *;
  discard temp;
  discard sequences;
  deallocate all;
  execute 'close all';
  ignored := pg_catalog.pg_advisory_unlock_all();
  -- `_stop_with_client` would add a third to this, and is needed only until it has worked once.
  if can_check_client then
    set client_connection_check_interval = '500ms';
  else
    ignored := moonq._stop_with_client(false);
  end if;
end $$;
