--- What happened in each slot of the last hour or day. Only the newest slots are read again.
local history = {}

history.RANGES = {
  hour = { slots = 60, seconds = 60, per = "minute", middle = "30 min ago", start = "1 h ago" },
  day = { slots = 96, seconds = 900, per = "15 minutes", middle = "12 h ago", start = "24 h ago" },
}

local LATE_COMMITS = 30 -- seconds

---@class moonq.History
---@field read_at number by the database's clock
---@field slots table<integer, table> the rows of sql/history.sql, by slot

---@param name string
---@return fun(reader: moonq.Reader, previous?: moonq.History): moonq.History
function history.updater(name)
  local range = history.RANGES[name]
  return function(reader, previous)
    local now = reader:read("clock")[1].now
    local first = math.floor(now / range.seconds) - range.slots + 1
    local settled = previous and math.min(previous.read_at, now) - LATE_COMMITS or 0
    local from, slots = math.max(first, math.floor(settled / range.seconds)), {}
    for slot = first, from - 1 do
      slots[slot] = previous and previous.slots[slot]
    end
    for _, row in ipairs(reader:read("history", from * range.seconds, range.seconds)) do
      slots[row.slot] = row
    end
    return { read_at = now, slots = slots }
  end
end

return history
