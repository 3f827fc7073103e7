--- Whether a user's SQL looks as if it leaves something in its session, such as a setting or a
--- lock. A host doesn't close such a connection before the attempt ends, since the handler would go
--- on without those and not know. No query can tell: the server lists no custom settings.

local COMMANDS = { set = true, prepare = true, listen = true, declare = true }
local WORDS = { "set_config", "advisory_lock", " temp ", " temporary ", "pg_temp" }

---@param sql string
---@return boolean
local function sets_state(sql)
  sql = sql:lower()
  for _, word in ipairs(WORDS) do
    if sql:find(word, 1, true) then
      return true
    end
  end
  if sql:find("--", 1, true) or sql:find("/*", 1, true) then
    sql = sql:gsub("%-%-[^\n]*", ""):gsub("/%*[^*]*%*/", "")
  end
  local at = 0 ---@type integer?
  while at do
    local command, next_word = sql:match("^%s*(%a+)%s*(%a*)", at + 1)
    if COMMANDS[command] and next_word ~= "local" then
      return true
    end
    at = sql:find(";", at + 1, true)
  end
  return false
end

-- Handlers mostly repeat a few short statements, so the answers for the first of those are kept.
local LONGEST_KNOWN, MOST_KNOWN = 1000, 100
local known, known_count = {}, 0 ---@type table<string, boolean>, integer

---@param sql string
---@return boolean
return function(sql)
  local answer = known[sql]
  if answer == nil then
    answer = sets_state(sql)
    if known_count < MOST_KNOWN and #sql <= LONGEST_KNOWN then
      known[sql], known_count = answer, known_count + 1
    end
  end
  return answer
end
