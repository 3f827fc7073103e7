--- The counters and histograms of /metrics, from the start of this process.
---
--- Nothing is counted as tasks finish, since that would slow them. Instead, each update reads the
--- outcomes since the last, in cells of a few seconds. It goes back as far as an open transaction
--- could still commit into, and adds only what a cell has gained. So a late commit counts once, and
--- neither pruning nor a retry ever makes a counter fall.
local loop = require "moonq.internal.async.loop"

local tally = {}

--- The upper bounds of the histograms' buckets, in seconds.
tally.BOUNDS = { 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800, 3600 }

local CELL, SLACK, LATEST_COMMIT, MOST_GROUPS = 5, 2, 900, 200
local ROWS_AT_ONCE = 1000 -- so that requests are served meanwhile
local EMPTY = { count = 0, sum = 0 }

---@class moonq.TallyGroup
---@field queue string
---@field type string
---@field counts table<string, table<string|integer, integer>> by measure, then label or bucket
---@field sums table<string, number> by measure

---@class moonq.Tally
---@field from number where the next update starts
---@field read_at number
---@field writers table<string, number> open transactions, and a time before each began to write
---@field cells table<string, { count: integer, sum: number }> as of the last update
---@field groups table<string, moonq.TallyGroup>
---@field group_count integer

--- Once there are too many, new groups share one without a name.
---@param self moonq.Tally
---@param queue string
---@param type string
---@return moonq.TallyGroup
local function group_of(self, queue, type)
  local key = queue .. "\0" .. type
  if not self.groups[key] then
    if self.group_count >= MOST_GROUPS and key ~= "\0" then
      return group_of(self, "", "")
    end
    local counts = { finished = {}, failed = {}, duration = {}, wait = {} }
    self.groups[key] = { queue = queue, type = type, counts = counts, sums = {} }
    self.group_count = self.group_count + 1
  end
  return self.groups[key]
end

---@param self moonq.Tally
---@param rows table[] of sql/tally.sql
local function add_gains(self, rows)
  local cells = {}
  for i, row in ipairs(rows) do
    if i % ROWS_AT_ONCE == 0 then
      loop.sleep(0)
    end
    local label = row.label or row.bucket
    local key = table.concat({ row.cell, row.queue, row.type, row.measure, label }, "\0")
    local before = self.cells[key] or EMPTY
    cells[key] = row
    if row.count > before.count then
      local group = group_of(self, row.queue, row.type)
      local counts, sums = group.counts[row.measure], group.sums
      counts[label] = (counts[label] or 0) + row.count - before.count
      sums[row.measure] = (sums[row.measure] or 0) + math.max(row.sum - before.sum, 0)
    end
  end
  self.cells = cells
end

--- Moves the start of the next update up to the oldest transaction that is still open.
---@param self moonq.Tally
---@param clock { now: number, writers: string[] } as of before the outcomes were read
local function advance(self, clock)
  local writers, open_since = {}, clock.now
  for _, xid in ipairs(clock.writers) do
    writers[xid] = self.writers[xid] or self.read_at
    open_since = math.min(open_since, writers[xid])
  end
  local from = (math.max(open_since, clock.now - LATEST_COMMIT) - SLACK) // CELL * CELL
  self.writers, self.read_at, self.from = writers, clock.now, math.max(self.from, from)
end

---@param reader moonq.Reader
---@param self? moonq.Tally
---@return moonq.Tally
function tally.update(reader, self)
  local clock = reader:read("clock")[1]
  local now = clock.now
  self = self
    or { from = now, read_at = now, writers = {}, cells = {}, groups = {}, group_count = 0 }
  add_gains(self, reader:read("tally", self.from, CELL, tally.BOUNDS))
  advance(self, clock)
  return self
end

return tally
