-- Copying a value into the payload of a task that moonq itself enqueues.

-- Whether Lua's decoder takes this number: a fraction within a float's range, a 64-bit integer,
-- or a whole number that a float holds to its last digit.
create or replace function moonq._is_lua_number(number numeric) returns boolean
language sql immutable set extra_float_digits = 1 as $$
  select case
    when abs(number) > 1.7976931348623157e308 then false
    when scale(number) > 0 or number between -9223372036854775808 and 9223372036854775807 then true
    else number::float8::text::numeric = number
  end
$$;

-- `value` as a field of another task's payload, which already has `used` bytes. It is left out if
-- it would make that payload too large, too deep or unreadable, as the task could then never run.
create or replace function moonq._embed(value jsonb, used integer) returns jsonb
language plpgsql immutable as $$
begin
  return case
    when value @? 'strict $.**{199} ? (@.type() == "array" || @.type() == "object")' then null
    when octet_length(value::text) + used >= 16000000 then null
    when exists (
      select
      from jsonb_path_query(value, 'strict $.** ? (@.type() == "number") ? (@.abs() > 9e18)') n
      where not moonq._is_lua_number(n::numeric)
    ) then null
    else value
  end;
end $$;
