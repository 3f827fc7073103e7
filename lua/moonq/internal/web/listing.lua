--- The filter that an address holds, and a page of the tasks that match it.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local filters = require "moonq.internal.operating.filters"
local kinds = require "moonq.internal.util.kinds"
local options = require "moonq.internal.util.options"
local search = require "moonq.internal.operating.search"

local listing = {}

local PAGE = 50

--- How long one request searches, before it says where to go on. A page has 200 ms in all.
local SEARCH_SECONDS = 0.1

--- Beside the filters that every tool has, those by which a figure leads to its tasks.
local FILTER = filters.with {
  { name = "due", kind = options.one_of("true") },
  { name = "limited", kind = options.one_of("true") },
  { name = "later", kind = options.one_of("true") },
  { name = "backlog", kind = options.one_of("true") },
  { name = "error_cause", kind = options.text(2000) },
}

--- The filter of an address, unchecked. Typed text is trimmed. A link to a name that has spaces at
--- its ends says `exact`.
---@param query table<string, string>
---@param others table<string, true> the parameters that are not filters
---@return table<string, string>
function listing.texts(query, others)
  local texts = {}
  for name, value in pairs(query) do
    if not others[name] and name ~= "exact" then
      texts[name] = query.exact and value or value:match("^%s*(.*%S)")
    end
  end
  return texts
end

---@param reader moonq.Reader
---@param query table<string, string>
---@param others table<string, true> the parameters that are not filters
---@return table filter checked
---@return table<string, string> texts the same, for links and forms
function listing.filter(reader, query, others)
  local texts = listing.texts(query, others)
  texts.parent_id = texts.parent_id and search.resolve(reader, texts.parent_id)
  return FILTER:check("the filter", texts), texts
end

--- What to tell somebody who has filled in a form wrongly. Any other problem is raised again.
---@param problem any
---@return string
function listing.mistake(problem)
  if not (errors.is(problem) and (problem.code == "invalid" or problem.code == "not_found")) then
    error(problem, 0)
  end
  return (core.clean_text(problem.message, 2000):gsub("^%l", string.upper))
end

---@class moonq.Listing
---@field tasks table[] the rows of sql/tasks.sql, newest first
---@field next? string the `before` of the next page, if there may be one
---@field searched? integer how many it looked at, if the time ran out

---@param reader moonq.Reader
---@param filter table checked
---@param before? string the id that the page starts from, as it is in the address
---@return moonq.Listing
function listing.page(reader, filter, before)
  local found = search.page(reader, filter, {
    before = before and options.value("the page", "before", kinds.id, before),
    limit = PAGE,
    seconds = SEARCH_SECONDS,
  })
  return {
    tasks = reader:read("tasks", found.ids),
    next = found.next,
    searched = found.is_cut and found.scanned or nil,
  }
end

--- The `before` of the page that ends at this place. Nil if that is the first page.
---@param reader moonq.Reader
---@param filter table checked
---@param place string as it is in the address
---@return string?
function listing.page_ending_at(reader, filter, place)
  local newer = search.page(reader, filter, {
    after = options.value("the page", "ending_at", kinds.id, place),
    ascending = true,
    limit = PAGE,
    seconds = SEARCH_SECONDS,
  })
  return newer.ids[PAGE] and search.place_of(reader, newer.ids[PAGE]) or newer.next
end

--- What a text in the search box stands for, if it is no id: some JSON, a tenant, or a whole value.
---@param reader moonq.Reader
---@param text string
---@return table<string, string> filter
function listing.filter_for(reader, text)
  if text:find('^[[{"]') then
    return { payload = text }
  elseif kinds.key.read(text, "") and search.count(reader, { limit_key = text }, 1) > 0 then
    return { limit_key = text }
  end
  return { value = text }
end

return listing
