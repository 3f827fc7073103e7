--- A scratch database with a worker that runs in this process, and never waits.
local clock = require "moonq.internal.testing.clock"
local connection = require "moonq.internal.db.connection"
local declarations = require "moonq.internal.handler.declarations"
local driver = require "moonq.internal.worker.driver"
local new_worker = require "moonq.internal.worker"
local queue = require "moonq.internal.queue"
local server = require "moonq.internal.testing.server"
local work = require "moonq.internal.worker.work"

local sandbox = {}

---@alias moonq.Handlers string|table<string, moonq.Handler|moonq.Run> a directory, or by type

---@class moonq.Sandbox
---@field name string of the database
---@field q moonq.Queue the user's
---@field db moonq.Connection
---@field driver moonq.Driver
---@field ahead number the seconds that have been skipped
---@field by_type table<string, moonq.CheckedHandler>
local Sandbox = {}
Sandbox.__index = Sandbox

--- The queue and the worker share a connection, which spares a server process its warming up.
---@param conninfo? string a server to use instead of the private one
---@return moonq.Sandbox
function sandbox.new(conninfo)
  local url, name = server.new_database(conninfo)
  local db = connection.new(url)
  server.check(db, name)
  local self = { name = name, db = db, q = queue.new(db, new_worker), ahead = 0, by_type = {} }
  self.driver = driver.new(db, true)
  return setmetatable(self, Sandbox)
end

function Sandbox:close()
  self.q:close()
  self.db:close()
  self.driver.pool:close()
end

---@param source moonq.Handlers
function Sandbox:load(source)
  local by_type = work.handlers(source)
  self.db:select("select moonq._declare($1)", declarations.encode(by_type))
  self.by_type = by_type
end

--- Does a host's chores but pruning, which would take away what a test is about to look at.
function Sandbox:sweep()
  repeat
    self.driver:request("sweep", math.huge)
  until not self.driver.core:status().has_chores
end

--- Runs one task or batch, if a task of one of these types is due.
---@param by_type table<string, moonq.CheckedHandler>
---@return moonq.Claim[] claims that have had their attempt
function Sandbox:attempt(by_type)
  local wanted = work.wanted(by_type, {})
  local claim = self.driver:take(wanted)[1]
  if not claim then
    self:sweep()
    claim = self.driver:take(wanted)[1]
  end
  if not claim then
    return {}
  end
  local served = work.serve(self.driver, claim, by_type[claim.task.type], wanted)
  if served[1] then
    return served
  end
  return self:attempt(by_type) -- a limited batch was split, and its halves are pending
end

---@param seconds number
function Sandbox:advance(seconds)
  clock.advance(self.db, self.name, seconds, self.ahead)
  self.ahead = self.ahead + seconds
  self:sweep()
end

return sandbox
