-- What the error messages of one cause have in common: their first line, with a mark in place of
-- each quoted value, address, id and number.
--
-- Some names and numbers tell one remedy from another, and must stay. Where that is in doubt they
-- stay too: two causes that should be one cost a second click, but one that should be two retries
-- tasks that will fail again.
-- Entry point: reader
create or replace function moonq._cause(message text) returns text
language plpgsql immutable parallel safe as $$
declare
  caller_is_allowed constant boolean := moonq._allow_caller();
  line text collate "C" := btrim(split_part(left(message, 300), e'\n', 1), e' \t\r');
begin
  -- Quoted text that is not a value gets single quotes, which the last pattern passes over.
  if strpos(line, '"') > 0 then
    line := regexp_replace(
      line,
      -- The name of a part of a database or a program.
      e'(\\m(?:relation|table|column|constraint|index|sequence|function|schema|type|extension'
      '|database|role|host|module|handler|step|signal|queue) )"([^"]*)"',
      e'\\1''\\2''',
      'gi'
    );
    line := regexp_replace(
      line,
      -- The kind of error, in a reply's JSON.
      e'("(?:error|code|type|status|reason)": ?)"([a-z_. ]+|\\d{3})"',
      e'\\1''\\2''',
      'gi'
    );
    -- A reply's status line.
    line := regexp_replace(line, e'"([345]\\d\\d [A-Z][A-Za-z ]*)"', e'''\\1''', 'g');
  end if;

  -- Numbers that are never a status, though they may look like one.
  line := regexp_replace(
    line,
    e'(\\m(?:id[ =:]+|(?:order|user|customer|account|tenant|invoice|payment|product|item|task|job'
    '|record|row|page|attempt|after|of) ))\\d+(?:\\.\\d+)*[a-z]*\\M'
    '|\\m\\d+(?:\\.\\d+)+[a-z]*\\M'
    '|\\m\\d+( (?:ms|milliseconds|s|seconds|bytes|rows))\\M',
    e'\\1...\\2',
    'gi'
  );

  -- A number that must stay gets the suffix `_kept`, which the last pattern passes over. A
  -- lookbehind would need no suffix, but is far slower.
  line := regexp_replace(
    line,
    -- A number that is named as a line or a code.
    e'(?:\\.lua:|(?:status|code|signal|errno|sqlstate|exit|exited with)\\W{1,4})\\d+\\M'
    -- A number from 300 to 599, where the status of a reply would stand.
    '|(?:^|[(\\[]|(?::|ed with|http[/\\d.]*|smtp|error|response|reply|got|gave|said'
    '|answered|returned|responded|replied|received|unexpected|failed|upstream|server'
    '|->) )[345]\\d\\d\\M'
    -- A common status of HTTP or SMTP, anywhere but in a path or an id.
    '|[^\\w/.#-](?:40[0-589]|41[035]|42[129]|45[012]|50[0-4]|52[0-49]|535|55[0-4])\\M',
    e'\\&_kept',
    'gi'
  );

  line := regexp_replace(
    line,
    e'"[^"]*"'                              -- a quoted value
    '|\\S+@[\\w.-]+'                        -- an email address
    '|\\m[0-9a-f]{8}[0-9a-f-]*\\M'          -- an id
    '|\\m0x\\w+'                            -- a pointer
    '|\\m\\d+(?:\\.\\d+)*[[:alnum:]]*\\M',  -- a number, with any unit
    '...',
    'g'
  );
  return coalesce(nullif(replace(line, '_kept', ''), ''), '(no message)');
end $$;

-- SQL for "the task's error has this cause". Working out a cause is slow, so a quick test comes
-- first: the cause's words stand in the error, in order.
create or replace function moonq._cause_condition(cause text) returns text
language sql stable as $$
  select format(
    $sql$
      case when replace(coalesce(error, ''), '_kept', '') like %L then moonq._cause(error) = %L end
    $sql$,
    regexp_replace(' ' || replace(cause, '(no message)', '') || ' ', '[^a-zA-Z0-9]+', '%', 'g'),
    cause
  )
$$;
