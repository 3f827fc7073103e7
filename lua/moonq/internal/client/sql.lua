--- Statements for a driver that may take nothing but their text, and the errors that come back.
local errors = require "moonq.internal.util.errors"

local sql = {}

--- Runs one statement. Returns its rows, keyed by column; or nil, a message and perhaps a SQLSTATE.
---@alias moonq.Query fun(sql: string): table[]?, string?, string?

local ESCAPES, BYTES = {}, {}
for byte = 0, 255 do
  ESCAPES[string.char(byte)] = ("\\x%02x"):format(byte)
  BYTES[("%02x"):format(byte)] = string.char(byte)
end

-- Something on the way might act on any other byte: a quote or backslash, a driver's placeholder,
-- or a character beyond ASCII, whose meaning depends on the client's encoding.
local UNSAFE = '[^a-zA-Z0-9 "{}%[%]:,._/@+=()-]'

--- An E'' string reads the same whatever standard_conforming_strings says.
---@param text? string
---@return string
local function literal(text)
  return text and "E'" .. text:gsub(UNSAFE, ESCAPES) .. "'" or "null"
end

--- Puts the next text, or NULL, in the place of each `%s`.
---@param template string
---@param ... string?
---@return string
function sql.format(template, ...)
  local texts, used = { ... }, 0
  return (
    template:gsub("%%s", function()
      used = used + 1
      return literal(texts[used])
    end)
  )
end

---@param hex string
---@return string
function sql.from_hex(hex)
  return (hex:gsub("..", BYTES))
end

local NO_SCHEMA = { ["3F000"] = true, ["42P01"] = true, ["42883"] = true }
local NO_PRIVILEGE = "42501"

--- Not every driver gives the SQLSTATE, but all begin the server's message with its severity. That
--- is one word, in the server's language, and in capitals if its script has them.
---@param report any
---@return string? severity
---@return string? message
local function split(report)
  return tostring(report):match("^([^a-z :][^a-z :]+) ?: +([^\n]*)")
end

--- In another language, only the connection can say whether the error has ended the session. A live
--- one answers, or refuses with the same severity because its transaction has failed.
---@param query moonq.Query
---@param severity string
---@return boolean
local function has_survived(query, severity)
  if severity == "ERROR" or severity == "FATAL" or severity == "PANIC" then
    return severity == "ERROR"
  end
  local ok, rows, report = pcall(query, "select 1")
  return ok and (rows and true or split(report) == severity)
end

---@param query moonq.Query
---@param report string
---@param sqlstate? string
---@return moonq.Error
local function failure(query, report, sqlstate)
  local severity, message = split(report)
  if not (severity and message and has_survived(query, severity)) then
    local code = report:find("timeout$") and not severity and "timeout" or "connection"
    return errors.new(code, "the connection to the database failed: " .. (message or report))
  elseif
    message:find("moonq.* does not exist") or NO_SCHEMA[sqlstate] and message:find("moonq")
  then
    local advice = "the database's moonq schema is missing or too old: run `moonq migrate` (%s)"
    return errors.new("schema", advice:format(message), sqlstate)
  elseif message:find("^permission denied") or sqlstate == NO_PRIVILEGE then
    local advice = ": the schema's owner gives a role its job, as in moonq.grant(role, 'producer')"
    message = message .. advice
  end
  return errors.new("sql", message, sqlstate)
end

--- Runs a statement that selects one row, with the column `answer`.
---@param query moonq.Query
---@param statement string
---@return string answer
function sql.ask(query, statement)
  local rows, report, sqlstate = query(statement)
  if not rows and report then
    error(failure(query, tostring(report), type(sqlstate) == "string" and sqlstate or nil))
  end
  local answer = type(rows) == "table" and type(rows[1]) == "table" and rows[1].answer
  return type(answer) == "string" and answer
    or errors.raise("invalid", "the query function must return a list of rows, keyed by column")
end

return sql
