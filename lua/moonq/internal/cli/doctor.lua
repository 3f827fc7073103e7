--- moonq doctor
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"
local database = require "moonq.internal.cli.database"
local errors = require "moonq.internal.util.errors"
local format = require "moonq.internal.cli.format"
local encode_declarations = require("moonq.internal.handler.declarations").encode
local options = require "moonq.internal.util.options"
local queue_problems = require "moonq.internal.operating.problems"
local schema = require "moonq.internal.db.schema"
local terminal = require "moonq.internal.cli.terminal"
local transaction = require "moonq.internal.db.transaction"
local trial = require "moonq.internal.cli.trial"
local usage = require "moonq.internal.cli.usage"
local values = require "moonq.internal.cli.values"

local MOST_OF_A_KIND = 10
local STYLES = { ok = "green", problem = "red", skipped = "dim" }
local FIX_THE_FILE = "Put the file right: a host neither starts nor reloads until then."

---@alias moonq.Finding { check: string, status: string, message: string, remedy?: string }
---@alias moonq.Report fun(check: string, status: string, message: any, remedy?: string)

---@param report moonq.Report
---@param given table
---@return moonq.Connection? db if it can be examined further
local function examine_database(report, given)
  local ok, db = pcall(database.connect, given)
  if not ok then
    return report("database", "problem", tostring(db):match("^(.*)\n(.*)$"))
  end
  local server = db:select([[
    select current_database() as name, current_setting('server_version_num')::int / 10000 as major,
      pg_is_in_recovery() as is_standby]])[1]
  local what = ('"%s" on PostgreSQL %d'):format(server.name, server.major)
  if server.major < 14 then
    return report("database", "problem", what .. " is too old", "Use PostgreSQL 14 or later.")
  elseif server.is_standby then
    report("database", "problem", what .. " is a standby", "Connect to the primary.")
  else
    report("database", "ok", what)
  end
  local is_usable, problem = pcall(schema.check, db)
  if not is_usable then
    local message, remedy = tostring(problem):match("^(.*): (.*)$")
    remedy = remedy and remedy:gsub("^%l", string.upper) .. "."
    return report(
      "schema",
      "problem",
      message or problem,
      remedy or "Use a role with moonq.grant's reader job."
    )
  end
  report("schema", "ok", "version " .. schema.version(db))
  return db
end

---@param report moonq.Report
---@param check moonq.Check
---@param problems moonq.Problem[]
local function report_check(report, check, problems)
  local count = 0
  for _, problem in ipairs(problems) do
    if problem.check == check then
      count = count + 1
      if count <= MOST_OF_A_KIND then
        report(check.name, "problem", problem.message, problem.remedy)
      end
    end
  end
  if count == 0 then
    report(check.name, "ok", check.fine)
  elseif count > MOST_OF_A_KIND then
    report(check.name, "skipped", ("and %d more like these"):format(count - MOST_OF_A_KIND))
  end
end

---@param report moonq.Report
---@param db moonq.Connection
---@param stuck_after number
local function examine_queue(report, db, stuck_after)
  local ok, found = pcall(queue_problems.list, db, stuck_after)
  if not ok then
    local remedy = "Try again, as a role with the reader job."
    return report("setup", "problem", "cannot look: " .. found, remedy)
  end
  for _, check in ipairs(queue_problems.CHECKS) do
    report_check(report, check, found)
  end
end

--- Only the database can judge a cron expression or a rate, so it is given them, and rolls back.
---@param db moonq.Connection
---@param declarations table<string, table>
---@return string? problem
local function rehearse(db, declarations)
  local ok, problem = pcall(transaction, db, function()
    db:select("select moonq._declare($1)", encode_declarations(declarations))
    return nil, "only a rehearsal"
  end)
  return not ok and problem.sqlstate == errors.REFUSED_VALUE and tostring(problem) or nil
end

---@param report moonq.Report
---@param directory string
---@param declarations table<string, table>
---@param problems string[]
local function report_handlers(report, directory, declarations, problems)
  local count = 0
  for _ in pairs(declarations) do
    count = count + 1
  end
  for _, problem in ipairs(problems) do
    report("handlers", "problem", problem, FIX_THE_FILE)
  end
  if #problems == 0 and count == 0 then
    report("handlers", "problem", directory .. " has no handlers", "Add a file named TYPE.lua.")
  elseif #problems == 0 then
    report("handlers", "ok", ("%s in %s"):format(format.count(count, "handler"), directory))
  end
end

---@param report moonq.Report
---@param given table
local function examine(report, given)
  local directory, declarations, problems = given.dir or values.DIRECTORY.default, nil, {}
  if given.dir or core.stat(directory) then
    -- Before connecting, so that no child shares the connection.
    declarations, problems = trial(directory, given.load_timeout)
  end
  local db = examine_database(report, given)
  if db then
    examine_queue(report, db, given.stuck_after)
    problems[#problems + 1] = declarations and rehearse(db, declarations)
  end
  if declarations then
    report_handlers(report, directory, declarations, problems)
  else
    report("handlers", "skipped", "there is no ./handlers: name their directory to check them")
  end
end

---@param finding moonq.Finding
local function print_finding(finding)
  local indent = "\n" .. (" "):rep(22)
  local status = format.paint(STYLES[finding.status], ("%-7s"):format(finding.status))
  local text = terminal.safe_lines(finding.message)
    .. (finding.remedy and "\n" .. format.paint("bold", terminal.safe(finding.remedy)) or "")
  terminal.print(("%s  %-11s  %s"):format(status, finding.check, text:gsub("\n", indent)))
end

---@param given table
---@return integer code
local function doctor(given)
  local findings, count = codec.array(), 0
  examine(function(check, status, message, remedy)
    message = terminal.without_passwords(tostring(message))
    message = core.clean_text(message, 3 * #message)
    table.insert(findings, { check = check, status = status, message = message, remedy = remedy })
    count = count + (status == "problem" and 1 or 0)
    if not given.json then
      print_finding(findings[#findings])
    end
  end, given)
  if given.json then
    format.json(findings)
  else
    terminal.print(
      ("\nFound %s."):format(count > 0 and format.count(count, "problem") or "no problems")
    )
  end
  return count > 0 and 1 or 0
end

return {
  doctor = {
    description = "It changes nothing. The exit code is 1 if it finds a problem.",
    examples = { "moonq doctor", "moonq doctor app/handlers --stuck-after 1h --json" },
    arguments = {
      { name = "dir", kind = values.path, help = "the handlers to check (default: handlers)" },
    },
    -- stylua: ignore
    flags = {
      { name = "stuck_after", kind = options.duration, default = "5m",
        help = "when a backlog, serial key, snapshot or vacuum is overdue" },
      { name = "load_timeout", kind = options.duration, default = "5s",
        help = "how long a handler file may take to load" },
      usage.JSON,
    },
    run = doctor,
  },
}
