-- shift(q, "25 minutes") lets time pass, by moving every time that moonq has stored into the past.
local UPDATES = [[
  select string_agg(statement, '; ') as sql from (
    select format('update moonq.%I set ', relname)
      || string_agg(format('%1$I = %1$I - interval %2$L', attname, $1::text), ', ')
    from pg_class c join pg_attribute on attrelid = c.oid
    where relnamespace = 'moonq'::regnamespace and relkind = 'r' and attgenerated = ''
      and atttypid = 'timestamptz'::regtype
    group by relname
  ) updates (statement)]]

local FIRST_WAITING = [[
  update moonq._buckets set first_plain.run_at = (first_plain).run_at - interval '@'
  where (first_plain).seq is not null;
  update moonq._buckets set first_fair.run_at = (first_fair).run_at - interval '@'
  where (first_fair).seq is not null]]

-- The trigger would give every task a new turn, and so hide any that had been lost. Rewriting
-- the table of turns makes workers drop their cursors, which hold times too.
return function(q, interval)
  q:query("alter table moonq.tasks disable trigger _moved")
  q:query(q:query(UPDATES, interval)[1].sql)
  q:query((FIRST_WAITING:gsub("@", interval)))
  q:query("alter table moonq.tasks enable trigger _moved")
  q:query("vacuum full moonq._turns")
end
