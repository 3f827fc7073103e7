--- Finds tasks by a filter, or by a short id.
local errors = require "moonq.internal.util.errors"
local filters = require "moonq.internal.operating.filters"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"

local search = {}

local LARGEST_PAGE = 0x7ffffffe
local FIND = [[
  select *, moonq._dated_id(ids[$3 - 1]) as last from moonq._find($1, $2, $3::integer, $4, $5)]]
local ENDING_WITH = [[
  select array(select id from moonq.tasks where right(id::text, length($1)) = $1 limit 2) as ids]]

--- A connection, or anything else with its `select`.
---@alias moonq.Selector { select: fun(self: any, sql: string, ...: any): table[] }

---@class moonq.Page
---@field ids string[]
---@field next? string where the next page starts; nil if this is the last
---@field is_cut boolean the time ran out before the page was full
---@field scanned integer how many tasks it had tested by then

---@class moonq.PageSettings
---@field before? string a page's `next`, or a task's place, from which to go back in time
---@field after? string or else forward; see `ascending`
---@field ascending? boolean
---@field limit integer
---@field seconds? number about how long it may take

---@param db moonq.Selector
---@param filter table checked
---@param settings moonq.PageSettings
---@return moonq.Page
function search.page(db, filter, settings)
  local limit, start = math.min(settings.limit, LARGEST_PAGE), settings.before or settings.after
  local json, ascending = filters.encode(filter), settings.ascending or false
  local found = db:select(FIND, json, start, limit + 1, settings.seconds, ascending)[1]
  local ids = found.ids
  local has_more = #ids > limit and table.remove(ids)
  return {
    ids = ids,
    next = has_more and found.last or found.reached,
    is_cut = found.reached ~= nil and #ids < limit,
    scanned = found.scanned,
  }
end

--- Where a task stands in every list. For most tasks that is their id.
---@param db moonq.Selector
---@param id string
---@return string
function search.place_of(db, id)
  return db:select("select moonq._dated_id($1) as place", id)[1].place
end

---@param db moonq.Selector
---@param filter table checked
---@param most? integer where counting stops
---@return integer
function search.count(db, filter, most)
  return db:select("select moonq._count($1, $2) as count", filters.encode(filter), most)[1].count
end

--- A whole id, or its end as the dashboard shows it.
---@type moonq.Kind
search.SHORT_ID = {
  expects = kinds.id.expects,
  read = function(value, where)
    local is_short = type(value) == "string"
      and #value >= 8
      and #value <= 12
      and value:find("^%x+$")
    return is_short and value:lower() or kinds.id.read(value, where)
  end,
}

--- A whole id is not looked up.
---@param db moonq.Selector
---@param text string
---@return string id
function search.resolve(db, text)
  local id = search.SHORT_ID.read(text, "")
  if not id then
    errors.raise("invalid", "%s is not %s", options.show(text), search.SHORT_ID.expects)
  elseif #id > 12 then
    return id
  end
  local ids = db:select(ENDING_WITH, id)[1].ids
  if ids[2] then
    errors.raise(
      "invalid",
      "the short id %s is ambiguous: it ends both %s and %s",
      id,
      ids[1],
      ids[2]
    )
  end
  return ids[1] or errors.raise("not_found", "there is no task %s", id)
end

return search
