--- moonq work
local core = require "moonq.core"
local database = require "moonq.internal.cli.database"
local options = require "moonq.internal.util.options"
local tracing = require "moonq.internal.tracing"
local units = require "moonq.internal.util.units"
local values = require "moonq.internal.cli.values"

---@param least number seconds
---@return moonq.Kind
local function at_least(least)
  return {
    expects = ('a duration of at least %gs, like "15s" or "2m"'):format(least),
    read = function(value)
      local seconds = units.seconds(value)
      return seconds and seconds >= least and seconds or nil
    end,
  }
end

-- stylua: ignore
local FLAGS = {
  { name = "queues", flag = "queue", kind = options.list_of(options.name),
    help = "serve only these queues (default: all)" },
  { name = "concurrency", kind = options.integer(1, 100000), default = 10,
    help = "how many tasks run at once" },
  { name = "connections", kind = options.integer(1, 100000),
    help = "the most that handlers hold at once (default: no cap)" },
  { name = "drain", kind = options.boolean, help = "exit once no task is due or running" },
  { name = "lease", kind = at_least(0.5), default = "15s", placeholder = "DURATION",
    help = "how long a silent host keeps its tasks" },
  { name = "grace", kind = options.duration, default = "25s",
    help = "how long running tasks get at a shutdown" },
  { name = "poll", kind = at_least(0.001), default = "1s", placeholder = "DURATION",
    help = "how often to look without being woken" },
  { name = "listen_database", kind = options.string, placeholder = "URL",
    help = "a direct connection for LISTEN, when --database is a pooler" },
  { name = "health", kind = values.address, placeholder = "ADDRESS",
    help = "serve /healthz and /metrics at HOST:PORT, :PORT or PORT" },
  { name = "log_format", kind = options.one_of("text", "json"), default = "text",
    placeholder = "FORMAT", help = "text or json" },
}

--- The working directory by the name that the shell knows, which may be a link to a release.
---@return string?
local function home()
  local named = os.getenv("PWD") or ""
  return named:find("^/")
      and core.real_path(named) == core.real_path(".")
      and core.stat(named)
      and named
    or nil
end

---@param settings table
---@return integer code
local function work(settings)
  settings.home = home()
  local db = database.open(settings)
  db:close()
  settings.id, settings.name = core.random_id(), core.process_name()
  settings.database, settings.listen_database = db.conninfo, settings.listen_database or db.conninfo
  settings.directory, settings.logs_json = settings.dir, settings.log_format == "json"
  if settings.health then
    settings.health_host, settings.health_port = values.split_address(settings.health)
  end
  settings.tracer, settings.tracing_warnings = tracing.start()
  collectgarbage()
  return require("moonq.internal.host").supervise(settings)
end

return {
  work = {
    description = "It claims only types that it has a handler for. SIGHUP reloads the handlers. "
      .. "SIGTERM or SIGINT lets running tasks finish, and a second one releases them at once.",
    examples = { "moonq work", "moonq work app/handlers --queue mail,default --concurrency 50" },
    arguments = { values.DIRECTORY },
    flags = FLAGS,
    run = work,
  },
}
