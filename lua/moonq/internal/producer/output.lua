--- Reading a task's output, for the module and for the client.
local columns = require "moonq.internal.producer.columns"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"

local output = {}

---@class moonq.OutputRow
---@field seq integer from 1, over all of the task's attempts
---@field attempt integer
---@field value any
---@field emitted_at string ISO 8601, in UTC

--- What to select from moonq.output. The value comes as text, for `decode`.
output.COLUMNS = "seq, attempt, value::text, " .. columns.time("emitted_at")

local READ = ("select %s from moonq.output($1, $2, $3)"):format(output.COLUMNS)
local SEQ, MAX_ROWS = options.integer(0, math.floor(2 ^ 53)), options.integer(1)

--- Checks the arguments of `q:output`.
---@param id any
---@param after any
---@param max_rows any
---@return string id
---@return integer after
---@return integer? max_rows
function output.check(id, after, max_rows)
  return options.value("output", "the id", kinds.id, id),
    after ~= nil and options.value("output", "after", SEQ, after) or 0,
    max_rows ~= nil and options.value("output", "max_rows", MAX_ROWS, max_rows) or nil
end

--- The rows, with each value as JSON.
---@param db moonq.Connection
---@param id string
---@param after integer
---@param max_rows? integer
---@return moonq.OutputRow[]
function output.read(db, id, after, max_rows)
  return db:select(READ, id, after, max_rows)
end

--- Leaves out a value that this Lua can't hold, so that a reader can get past its row.
---@param rows moonq.OutputRow[]
---@param codec moonq.Codec
---@return moonq.OutputRow[] rows
function output.decode(rows, codec)
  for _, row in ipairs(rows) do
    local ok, value = pcall(codec.decode, row.value)
    row.value = nil
    if ok then
      row.value = value
    end
  end
  return codec.array(rows)
end

return output
