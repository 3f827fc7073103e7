--- Lets time pass in a scratch database, by moving every stored time into the past.
local server = require "moonq.internal.testing.server"
local transaction = require "moonq.internal.db.transaction"

local clock = {}

-- They come from the catalogue, so that no column is ever forgotten.
local SHIFTS = [[
  select format('update moonq.%I set ', relname)
    || string_agg(format('%1$I = %1$I - make_interval(secs => $1)', attname), ', ') as sql
  from pg_class c join pg_attribute a on a.attrelid = c.oid
  where relnamespace = 'moonq'::regnamespace and relkind = 'r'
    and atttypid = 'timestamptz'::regtype and not attisdropped
  group by relname]]

-- A next tick is worked out by the real calendar, which the pretended one is ahead of.
local ALIGN_SCHEDULES = [[
  update moonq._schedules s
  set next_at = moonq._next_tick(s, now() + ahead) - ahead
  from make_interval(secs => $1) ahead where next_at > now()]]

-- The session remembers when the first review is due, and would not look for one before then.
local FORGET_MARK = "select moonq._leave_mark('reviews', null)"

---@param db moonq.Connection
---@param name string the scratch database's; any other is refused
---@param seconds number
---@param ahead number the seconds that have been skipped before
function clock.advance(db, name, seconds, ahead)
  transaction(db, function()
    server.check(db, name)
    db:select(ALIGN_SCHEDULES, ahead)
    for _, shift in ipairs(db:select(SHIFTS)) do
      db:select(shift.sql, seconds)
    end
    db:select(FORGET_MARK)
  end)
end

return clock
