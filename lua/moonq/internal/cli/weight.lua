--- moonq weight
local WEIGHT = require("moonq.internal.queue.limits").WEIGHT
local codec = require "moonq.internal.util.codec"
local database = require "moonq.internal.cli.database"
local format = require "moonq.internal.cli.format"
local journal = require "moonq.internal.operating.journal"
local kinds = require "moonq.internal.util.kinds"
local queue = require "moonq.internal.queue"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"

local WEIGHTS = [[
  select limit_key, weight from moonq.limits
  where kind = 'weight' and (limit_key = $1) is not false order by limit_key]]

local COLUMNS = { { "limit_key", title = "limit key" }, { "weight", right = true } }

---@param given table
local function weight(given)
  local db = database.open(given)
  if given.weight then
    queue.new(db):set_weight(given.key, given.weight)
    local subject = { limit_key = given.key, weight = given.weight }
    journal.record(db, journal.system_user(), "weight", subject)
  end
  local weights = codec.array(db:select(WEIGHTS, given.key))
  weights[1] = weights[1] or given.key and { limit_key = given.key, weight = 1 }
  if given.json then
    format.json(weights)
  elseif weights[1] then
    format.table(COLUMNS, weights)
  else
    terminal.note("every tenant has the weight 1")
  end
end

return {
  weight = {
    description = "Tenants share the starts of fair types in proportion to their weights.",
    examples = { "moonq weight", "moonq weight acme 5" },
    arguments = {
      { name = "key", kind = kinds.key, help = "a tenant's limit_key" },
      { name = "weight", kind = WEIGHT, help = "its new weight, from 1 (the default) to 1000" },
    },
    flags = { usage.JSON },
    run = weight,
  },
}
