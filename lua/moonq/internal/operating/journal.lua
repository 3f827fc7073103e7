--- Records what an operator does, for the view moonq.actions.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"

local journal = {}

local RECORD = "select moonq._record($1, $2, $3, $4)"

--- The `actor` of what comes from the command line. A container's user may have no name.
---@return string
function journal.system_user()
  return core.user_name() or tostring(core.user_id())
end

--- Actions on tasks record themselves. This is for the rest: call it once the change is made.
---@param db moonq.Selector
---@param actor? string
---@param action "pause"|"resume"|"limit"|"weight"|"signal"
---@param subject table<string, any> by the names of the options, such as `{ queue = "mail" }`
---@param tasks? integer how many it changed, if it is about tasks
function journal.record(db, actor, action, subject, tasks)
  db:select(RECORD, actor, action, codec.encode(subject), tasks)
end

return journal
