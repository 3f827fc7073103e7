-- Refusing bad input, in the same words whichever way it comes in.

create or replace function moonq._refuse(message text, variadic arguments text[] default '{}')
returns void language plpgsql as $$
begin
  raise invalid_parameter_value using message = 'moonq: ' || format(message, variadic arguments);
end $$;

create or replace function moonq._check_text(what text, value text, most integer default 255)
returns void language plpgsql as $$
begin
  if value is null or octet_length(value) not between 1 and most then
    perform moonq._refuse(
      '%s must be 1 to %s bytes long, not %s',
      what, most::text, coalesce(octet_length(value)::text, 'null')
    );
  end if;
end $$;

-- The spaces that jsonb prints after commas and colons don't count.
create or replace function moonq._is_larger(value jsonb, bytes integer) returns boolean
language plpgsql as $$
declare
  printed constant text := value::text;
begin
  return octet_length(printed) > bytes
    and octet_length(replace(replace(printed, ', ', ','), ': ', ':')) > bytes;
end $$;

create or replace function moonq._check_size(what text, value jsonb) returns void
language plpgsql as $$
begin
  if moonq._is_larger(value, 16 * 1024 * 1024) then
    perform moonq._refuse('%s is larger than 16 MB: store it elsewhere and pass a reference', what);
  end if;
end $$;
