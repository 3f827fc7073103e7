--- The dashboard's connections: a few for requests, which must be quick, and a few for the figures
--- in the background. They keep no session state, so a pooler suits them.
local connection = require "moonq.internal.db.connection"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local files = require "moonq.internal.web.files"
local pool = require "moonq.internal.db.pool"
local schema = require "moonq.internal.db.schema"

local store = { SQL = files("sql", ".sql") }

local CONNECTIONS, REQUEST_TIMEOUT = 3, 4

--- For what may read or change very many tasks: a true count, a short id, a task's descendants.
store.LONG_TIMEOUT = 60

---@param conninfo string
---@return moonq.Pool
function store.pool(conninfo)
  return pool.new(conninfo, CONNECTIONS, REQUEST_TIMEOUT)
end

--- A borrowed connection, until it is closed as a to-be-closed variable.
---@class moonq.Reader
---@field pool moonq.Pool
---@field db moonq.PooledConnection|{ checked_at?: number }
---@field may_scan? boolean its statements may read a whole table
local Reader = {}
Reader.__index = Reader

function Reader:__close()
  self.pool:give(self.db)
end

--- Connects, and checks the schema once for each session.
---@return moonq.Connection
function Reader:open()
  local db = self.db
  db:connect()
  if db.checked_at ~= db.opened_at then
    schema.check(db)
    db.checked_at = db.opened_at
  end
  return db
end

--- The server gives up a little before the client does, so that nothing is left running there. It
--- waits little for a lock, or a locked table would take up all the connections.
---@param statement moonq.Statement
---@return table[] rows
function Reader:run(statement)
  local db = self:open()
  local milliseconds = db.timeout * 750 // 1
  local may_scan, lock_wait =
    self.may_scan == true, db.timeout == store.LONG_TIMEOUT and "5s" or "1s"
  db:run(connection.statement(store.SQL.settings, milliseconds, may_scan, lock_wait), statement)
  return (db:rows(2))
end

---@param sql string
---@param ... any
---@return table[] rows
function Reader:select(sql, ...)
  return self:run(connection.statement(sql, ...))
end

---@param name string of a file in sql/
---@param ... any
---@return table[] rows
function Reader:read(name, ...)
  return self:select(store.SQL[name], ...)
end

---@param connections moonq.Pool
---@param timeout? number for each statement; waiting for the connection gets half as long
---@return moonq.Reader
function store.borrow(connections, timeout)
  local asked_at = core.now()
  local db = connections:take(store)
  db.timeout = timeout or REQUEST_TIMEOUT
  if core.now() - asked_at > db.timeout / 2 then
    connections:give(db)
    errors.raise("timeout", "the database did not answer in time")
  end
  return setmetatable({ pool = connections, db = db }, Reader)
end

--- Raises unless the database answers, with a schema that fits.
---@param connections moonq.Pool
function store.check(connections)
  local reader <close> = store.borrow(connections)
  schema.check(reader.db)
end

return store
