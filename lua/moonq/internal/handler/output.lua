--- `task:emit`, as far as it is the same under every kind of worker.
local codec = require "moonq.internal.util.codec"
local errors = require "moonq.internal.util.errors"
local position = require "moonq.internal.util.position"

local output = {}

local LARGEST_VALUE = 64 << 10

-- A handler waits for the database each time that it has emitted this many bytes, so one that is
-- faster than the database can't fill the memory. A value counts for its row as well.
local WINDOW, ROW = 64 << 10, 32

---@param value any
---@return string json
function output.encode(value)
  if value == nil then
    errors.raise("invalid", "%s: it needs a value; null is moonq.null", position.of_call("emit"))
  end
  local json = codec.encode(value, "emit: value")
  if #json > LARGEST_VALUE then
    local problem = "%s: the value is %d bytes as JSON, and the limit is 64 kB: emit it in parts"
    errors.raise("invalid", problem, position.of_call("emit"), #json)
  end
  return json
end

--- Waits until all that the attempt has emitted is stored. This comes before it writes a step, as a
--- replay would not emit the values again, and before it commits its own outcome.
---@param attempt moonq.Attempt
function output.flush(attempt)
  if attempt.unflushed then
    attempt.keeper.flush(attempt)
    attempt.unflushed = nil
  end
end

---@param attempt moonq.Attempt
---@param json string
---@param place? integer of the task in its batch
function output.emit(attempt, json, place)
  attempt.unflushed = (attempt.unflushed or 0) + #json + ROW
  attempt.keeper.emit(attempt, json, place)
  if attempt.unflushed >= WINDOW then
    output.flush(attempt)
  end
end

return output
