--- A short wait for tasks, before an await suspends its task. This returns its function.
---
--- Suspending costs an outcome, a claim and a replay of the whole history, which is far more than a
--- quick child takes. To the handler, an await that lingered is one whose child had ended already.
local core = require "moonq.core"
local loop = require "moonq.internal.async.loop"

local HAVE_ENDED = "select moonq._have_ended($1) as have_ended"

-- In seconds: the wait between looks, and the longest in all, which is about what suspending takes.
local PAUSE, LONGEST = 0.001, 0.015

-- An attempt lingers only while it is younger than these seconds and this share of its timeout. A
-- loop of awaits would otherwise be one long attempt, and use up the time that each is given.
local OLDEST, SHARE_OF_TIMEOUT = 0.5, 0.02

local MOST_TASKS = 10

-- How many awaits of a type don't linger after one that did so in vain, at most. The number doubles
-- each time in a row, so slow children and full hosts cost next to nothing.
local MOST_SKIPPED = 256

---@type table<moonq.CheckedHandler, { left: integer, next: integer }?>
local skips = setmetatable({}, { __mode = "k" })

---@param attempt moonq.Attempt
---@param ids string[]
---@return boolean
local function have_ended(attempt, ids)
  local db <close> = attempt:database():borrow()
  return db:select(HAVE_ENDED, ids)[1].have_ended
end

---@param attempt moonq.Attempt
---@param ids string[]
---@return boolean have_ended
local function watch(attempt, ids)
  local deadline = core.now() + LONGEST
  repeat
    loop.sleep(PAUSE)
    if have_ended(attempt, ids) then
      return true
    end
  until core.now() > deadline
  return false
end

---@param past moonq.History
---@param ids string[] which this attempt has only just spawned
return function(past, ids)
  local attempt, handler = past.attempt, past.attempt.handler
  local oldest = math.min(OLDEST, handler.timeout * SHARE_OF_TIMEOUT)
  -- Without a host, nothing else may be running to take the children.
  if not attempt.keeper.host or #ids > MOST_TASKS or core.now() - past.loaded_at > oldest then
    return
  end
  local skip = skips[handler]
  if skip and skip.left > 0 then
    skip.left = skip.left - 1
  elseif watch(attempt, ids) then
    skips[handler] = nil
  else
    local count = skip and skip.next or 1
    skips[handler] = { left = count, next = math.min(2 * count, MOST_SKIPPED) }
  end
end
