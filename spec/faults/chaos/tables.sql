-- What the application writes in the same transactions as its tasks. Nothing is unique, so that
-- whatever happens twice shows.
create table promised (task uuid, type text, needs uuid[]);
create table unsignalled (task uuid, producer integer);
alter table unsignalled replica identity full;
create table schedules (name text, first_tick timestamptz);
create table stock (item text primary key, units bigint not null);
create table orders (task uuid primary key, number bigint, producer integer, fate text, told bool);
create index on orders (producer) where not told;
create table ledger (number bigint, charges integer, shipments integer, most_charges integer);
create table sagas (task uuid, steps integer);
create table effects (task uuid, name text, detail jsonb);

-- A rate limit counts claims, which a frozen host's handlers may follow only much later. So this
-- records two moments between which each claim was made.
create table paced_claims (
  type text, task uuid, token bigint, not_before timestamptz, not_after timestamptz
);
create function note_claim() returns trigger language plpgsql as $$
begin
  insert into public.paced_claims
  values (new.type, new.id, new._token, statement_timestamp(), clock_timestamp());
  return null;
end $$;
create trigger note_claim after update on moonq.tasks for each row
when (new.type in ('paced', 'rationed') and new.status = 'running' and old.status <> 'running')
execute function note_claim();

-- Shares are of claims too.
create table weighted_claims (nth bigint generated always as identity, burst text, side text);
create function note_weighted_claim() returns trigger language plpgsql as $$
begin
  insert into public.weighted_claims (burst, side)
  values (new.payload ->> 'burst', new.payload ->> 'side');
  return null;
end $$;
create trigger note_weighted_claim after update on moonq.tasks for each row
when (new.type = 'weighted' and new.status = 'running' and old.status <> 'running')
execute function note_weighted_claim();
select moonq.set_weight('customer ' || n, n) from generate_series(1, 5) n;

-- Ticks are a minute apart, so a new schedule starts one behind, for the hosts to race for at once.
create function add_schedule(label text) returns void language sql as $$
  select moonq.schedule(label, '* * * * *', 'tick', jsonb_build_object('schedule', label));
  update moonq._schedules set next_at = next_at - interval '1 minute' where name = label;
  insert into schedules select name, next_at from moonq._schedules where name = label;
$$;
