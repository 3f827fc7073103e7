--- moonq dev
local bundle = require "moonq.internal.handler.bundle"
local core = require "moonq.core"
local database = require "moonq.internal.cli.database"
local errors = require "moonq.internal.util.errors"
local host = require "moonq.internal.host"
local locate = require "moonq.internal.db.locate"
local postgres = require "moonq.internal.devdb.postgres"
local schema = require "moonq.internal.db.schema"
local shell = require "moonq.internal.util.shell"
local system = require "moonq.internal.system"
local terminal = require "moonq.internal.cli.terminal"
local values = require "moonq.internal.cli.values"

local HOME, LOOK_EVERY, GRACE = ".moonq", 0.15, 5

--- The processes that `dev` runs. Closing it stops them, and then the server.
---@class moonq.Dev
---@field directory string
---@field conninfo? string
---@field lock? file*
---@field server? moonq.PrivateServer
---@field children { work?: integer, web?: integer }
---@field seen? string the handlers at the last look
---@field served? string the handlers that the worker was last given
---@field reloaded? boolean since the worker was started
local Dev = {}
Dev.__index = Dev

function Dev:start_server()
  local server = postgres.open(HOME)
  self.lock = assert(io.open(HOME .. "/.gitignore", "w"))
  self.lock:write("*\n"):flush()
  if not core.lock_file(self.lock, true) then
    errors.raise("invalid", "`moonq dev` is running in this directory already")
  end
  local is_new = not postgres.conninfo_if_exists(HOME)
  terminal.note("%s the private database in ./%s", is_new and "creating" or "starting", HOME)
  self.server, self.conninfo = server, server.conninfo
  server:start()
  terminal.note('for SQL, run: psql "%s"', server.conninfo)
  if select(2, locate()) == "environment" then
    terminal.note("DATABASE_URL or a PG* variable is set: unset it for other commands to use this")
  end
end

--- With --database there is no private server, but the dashboard still keeps its token in HOME.
--- If this fails, the dashboard says why.
local function make_home()
  shell.run(("mkdir -p -m 700 %s && echo '*' >%s/.gitignore"):format(HOME, HOME))
end

---@param command "work"|"web"
---@param ... string
function Dev:spawn(command, ...)
  self.children[command] = system.spawn(host.executable, command, ...)
end

--- The same for as long as no handler changes.
---@param directory string
---@return string fingerprint
---@return string? problem why a worker would not start
local function look_at(directory)
  local ok, files = pcall(bundle.read, directory)
  local problem = not ok and tostring(files)
    or not next(files.files) and ("there are no handlers in %s"):format(directory)
  return problem or files:pack(), problem or nil
end

--- Acts on a change once two looks agree, as an editor may save in several steps.
function Dev:follow_handlers()
  local fingerprint, problem = look_at(self.directory)
  local is_steady = fingerprint == (self.seen or fingerprint)
  self.seen = fingerprint
  if fingerprint == self.served or not is_steady then
    return
  end
  self.served, self.reloaded = fingerprint, self.children.work ~= nil
  if self.children.work then
    system.kill(self.children.work, "HUP")
  elseif problem then
    terminal.note("%s; waiting for a handler to be saved", problem)
  else
    self:spawn("work", "--grace", tostring(GRACE), "--", self.directory)
  end
end

---@param command "work"|"web"
---@return boolean ended just now
function Dev:reap(command)
  local ended = self.children[command] and system.reap(self.children[command])
  if ended then
    self.children[command] = nil
  end
  return ended ~= nil
end

function Dev:follow_children()
  if self:reap("web") then
    terminal.note("going on without the dashboard; --listen gives it another port")
  end
  if not self:reap("work") then
    return
  elseif self.reloaded then
    self.served = nil -- it may have ended before it saw the change
  else
    terminal.note("the worker has stopped; waiting for a handler to be saved")
  end
end

---@param signal string
function Dev:signal_children(signal)
  for _, pid in pairs(self.children) do
    system.kill(pid, signal)
  end
end

function Dev:__close()
  local deadline = core.now() + 2 * GRACE
  self:signal_children("TERM")
  while next(self.children) do
    if system.interrupted(0.02) then
      self:signal_children("TERM")
    elseif core.now() > deadline then
      self:signal_children("KILL")
    end
    self:reap("work")
    self:reap("web")
  end
  if self.server then
    self.server:stop()
    terminal.note("stopped; the data stays in ./%s", HOME)
  end
end

---@param given table
local function dev(given)
  system.interrupted(0)
  local self <close> =
    setmetatable({ directory = given.dir, conninfo = given.database, children = {} }, Dev)
  if given.database then
    make_home()
  else
    self:start_server()
  end
  local db = database.connect { database = self.conninfo }
  schema.migrate(db)
  db:close()
  system.setenv("DATABASE_URL", self.conninfo) -- for the children, and for handlers that connect
  terminal.note("starting the dashboard and the worker; Ctrl-C stops everything")
  self:spawn("web", "--listen", given.listen, "--token-file", HOME .. "/dashboard-token")
  repeat
    self:follow_children()
    self:follow_handlers()
  until system.interrupted(LOOK_EVERY)
end

return {
  dev = {
    description = "The data stays in ./.moonq, where the other commands find it. Saving a handler "
      .. "reloads it. Ctrl-C stops everything.",
    examples = { "moonq dev", "moonq dev app/handlers --listen 9000" },
    arguments = { values.DIRECTORY },
    -- stylua: ignore
    flags = {
      { name = "listen", kind = values.address, default = "127.0.0.1:8420", placeholder = "ADDRESS",
        help = "where the dashboard listens" },
    },
    database_help = "migrate and use this database in place of the private one",
    run = dev,
  },
}
