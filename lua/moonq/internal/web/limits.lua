--- Joins the limits and weights, which are read for each request, to their use, which may be old.
local limits = {}

--- What a row is a limit on. A tenant has one limit of each sort: at once, and for a period.
---@param row table
---@return string
local function subject(row)
  local target = row.type and "type " .. row.type or "queue " .. row.queue
  return table.concat({ target, row.limit_key or "", row.period and "rate" or "at once" }, "\0")
end

---@param row table
---@return string
local function identity(row)
  return table.concat({ subject(row), tostring(row.per_key), row.period or "" }, "\0")
end

--- In order of name, so that a row keeps its place while its counts change.
---@param a table
---@param b table
---@return boolean
local function comes_first(a, b)
  local name_a, name_b = a.type or a.queue, b.type or b.queue
  return name_a < name_b or name_a == name_b and identity(a) < identity(b)
end

--- Gives each limit its use, where that has been counted, and returns the tenants. A tenant that
--- has a limit of its own is among them.
---@param set table[] the rows of sql/limits_set.sql
---@param usage table[] the rows of sql/limits.sql
---@return table[] tenants
---@return integer left_out how many more tenants there are
function limits.join(set, usage)
  local counted, has_own, tenants, left_out = {}, {}, {}, 0
  for _, row in ipairs(usage) do
    counted[identity(row)] = row.kind == "limit" and row or counted[identity(row)]
  end
  for _, row in ipairs(set) do
    local use = counted[identity(row)] or {}
    row.used, row.backlog, row.weight = use.used, use.backlog, use.weight
    if row.limit_key then
      row.is_own, has_own[subject(row)] = true, true
      table.insert(tenants, row)
    end
  end
  local listed = 0
  for _, row in ipairs(usage) do
    if row.kind == "tenant" then
      listed = listed + 1
      left_out = row.total - listed
      tenants[#tenants + 1] = not has_own[subject(row)] and row or nil
    end
  end
  table.sort(tenants, comes_first)
  return tenants, left_out
end

return limits
