-- Recording what operators do from the command line and the dashboard, for the view moonq.actions.

-- The subject without the texts that may be a customer's data. Their names stay.
create or replace function moonq._discreet(action text, subject jsonb) returns jsonb
language sql immutable as $$
  select coalesce(
    jsonb_object_agg(
      key,
      case when action <> 'delete' and key not in ('payload', 'value', 'meta') then value end
    ),
    '{}'
  )
  from jsonb_each(subject)
$$;

-- Adds an entry, and returns its id. `subject` is an object such as {"queue": "mail"}. Producers
-- may call it because they may send signals. Nobody can choose the entry's role.
-- Entry point: producer
create or replace function moonq._record(
  actor text, action text, subject jsonb, tasks bigint default null, out entry bigint
) language plpgsql as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
begin
  insert into moonq._journal (role, actor, action, subject, tasks)
  values (moonq._caller(), actor, action, moonq._discreet(action, subject), tasks)
  returning id into entry;
end $$;
