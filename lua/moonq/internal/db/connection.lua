--- One connection. It reconnects on the first call after a loss, but never repeats a statement.
local codec = require "moonq.internal.util.codec"
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local loop = require "moonq.internal.async.loop"
local sets_state = require "moonq.internal.db.sets_state"
local wire = require "moonq.internal.db.wire"

local connection = {}

local CONNECT_TIMEOUT, QUEUE_TIMEOUT, MOST_PARAMETERS = 20, 30, 65535
local BEGIN = { sql = "begin isolation level read committed" }

--- A statement, with its parameters as text.
---@class moonq.Statement
---@field sql string
---@field kind? "script"|"describe"
---@field n? integer
---@field [integer] string?

---@class moonq.Connection
---@field conninfo string
---@field handle any
---@field waiter? thread the one that is waiting for an answer
---@field timeout number for the queue's own requests
---@field depth integer how many `transaction` calls are open on it
---@field opened_at? number when it last connected
---@field is_direct? boolean whether its session is its own; nil until `check_direct` has asked
---@field in_transaction? boolean as of its last request
---@field begins? boolean a transaction is to begin with its next statement
---@field used? boolean a user's SQL has run, and may have changed the session
---@field has_state? boolean and its text looked as if it would
---@field borrower? moonq.Source told when a method has finished with it
local Connection = {}
Connection.__index = Connection

--- Connects at its first use.
---@param conninfo string
---@param timeout? number
---@return moonq.Connection
function connection.new(conninfo, timeout)
  return setmetatable({
    conninfo = conninfo,
    handle = core.connection(),
    timeout = timeout or QUEUE_TIMEOUT,
    depth = 0,
  }, Connection)
end

--- Encodes the parameters: lists are arrays, and JSON must be given as text or as a map.
---@param sql string
---@param ... any
---@return moonq.Statement
function connection.statement(sql, ...)
  local statement = { sql = sql, n = select("#", ...), ... }
  for i = 1, statement.n do
    statement[i] = wire.encode(statement[i], "a parameter")
  end
  return statement
end

--- Waits for what was started, and raises its failure.
function Connection:finish()
  local handle = self.handle
  local descriptor, events, timeout = handle:step()
  while descriptor do
    self.waiter = coroutine.running()
    loop.ready(descriptor, events, timeout)
    descriptor, events, timeout = handle:step()
  end
  self.waiter = nil
  local status = handle:status()
  self.in_transaction = status == "transaction" or status == "failed"
  local code, message, sqlstate, detail = handle:failure()
  if code then
    local problem = errors.new(code, message, sqlstate)
    problem.detail = detail
    error(problem)
  end
end

--- Makes sure of a live connection. One that was lost inside a transaction is not replaced in
--- silence, or the rest of the transaction would commit without its start. One whose wait was cut
--- short by an error counts as lost.
function Connection:connect()
  local status = self.handle:status(true)
  if status == "busy" and self.waiter and coroutine.status(self.waiter) == "suspended" then
    errors.raise("invalid", "this connection is in use by another coroutine")
  elseif status == "idle" and self.depth > 0 then
    errors.raise("invalid", "the transaction has ended early, by an error or a COMMIT or ROLLBACK")
  elseif status == "closed" or status == "busy" then
    if self.depth > 0 or self.in_transaction then
      self:close()
      errors.raise("connection", "lost the connection to the database: the transaction is undone")
    end
    self.is_direct = nil
    self.handle:open(self.conninfo, math.min(CONNECT_TIMEOUT, self.timeout))
    self:finish()
    self.opened_at = core.now()
  end
end

--- Connects, and begins the transaction that was put off. `first` shares that round trip.
---@param first? moonq.Statement
function Connection:open(first)
  self:connect()
  if self.begins then
    self.begins, self.depth = false, 1
    if first then
      self.handle:send(nil, false, BEGIN, first)
    else
      self.handle:send(self.timeout, false, BEGIN)
    end
    self:finish()
  end
end

--- Sends up to six statements in one round trip, as they are. See `rows` for their answers.
---@param timeout? number
---@param ... moonq.Statement
function Connection:send(timeout, ...)
  self:open()
  self.handle:send(timeout, false, ...)
  self:finish()
end

--- Sends the queue's own statements: with its deadline, in a READ COMMITTED transaction unless one
--- is open, and with errors that say what they mean for the queue.
---@param ... moonq.Statement
function Connection:run(...)
  self:open()
  self.handle:send(self.timeout, true, ...)
  self:finish()
end

--- The answer to the nth statement of the last `send` or `run`.
---@param n integer
---@return table[] rows
---@return string tag such as "UPDATE 3"
function Connection:rows(n)
  local rows, types, tag = self.handle:rows(n)
  return wire.decode(rows, types), tag
end

--- Runs one statement of the queue's own, as `run` does.
---@param sql string
---@param ... any
---@return table[] rows
function Connection:select(sql, ...)
  self:run(connection.statement(sql, ...))
  return (self:rows(1))
end

--- Encodes a user's parameters. It asks the server for their types only if that matters.
---@param sql string
---@param ... any
---@return moonq.Statement
function Connection:prepare(sql, ...)
  if type(sql) ~= "string" or not wire.is_text(sql) then
    errors.raise("invalid", "query: the SQL must be UTF-8 text, without NUL")
  elseif select("#", ...) > MOST_PARAMETERS then
    errors.raise("invalid", "query: more than %d parameters: pass a list as one", MOST_PARAMETERS)
  end
  local statement, types = { sql = sql, n = select("#", ...), ... }, nil
  for i = 1, statement.n do
    if not types and wire.is_ambiguous(statement[i]) then
      self:send(nil, { sql = sql, kind = "describe" })
      types = self.handle:parameter_types(2)
    end
    statement[i] = wire.encode(statement[i], "$" .. i, types and types[i])
  end
  return statement
end

--- Runs a user's SQL, with no deadline. Without parameters it may be several statements.
---@param sql string
---@param ... any
---@return table[] rows those of the last statement
---@return integer? count of the rows that it returned or changed
function Connection:query(sql, ...)
  local statement = self:prepare(sql, ...)
  local place = self.begins and statement.n > 0 and 2 or 1
  statement.kind, self.used = statement.n == 0 and "script" or nil, true
  self.has_state = self.has_state or sets_state(sql)
  if place == 2 then
    self:open(statement)
  else
    self:send(nil, statement)
  end
  local rows, tag = self:rows(place)
  self.handle:clear()
  return codec.array(rows), math.tointeger(tag:match("%d+$"))
end

--- Whether it reaches the server without a pooler, which makes up the process id at login.
---@return boolean
function Connection:check_direct()
  self:open()
  if self.is_direct == nil then
    self:send(self.timeout, { sql = "select pg_catalog.pg_backend_pid() as pid" })
    self.is_direct = self:rows(1)[1].pid == self.handle:server_pid()
  end
  return self.is_direct
end

--- Listens until the returned value is closed. Through a pooler it doesn't, as it would hear
--- nothing and leave the setting behind for others; then `hears` is false.
---@param channel string
---@return { hears: boolean }
function Connection:listen(channel)
  local is_direct = self:check_direct()
  if is_direct then
    self:send(self.timeout, { sql = "listen " .. channel })
  end
  return setmetatable({ hears = is_direct }, {
    __close = function()
      if is_direct and self:status() == "idle" then
        pcall(self.send, self, self.timeout, { sql = "unlisten " .. channel })
        repeat
        until not self.handle:notification()
      end
    end,
  })
end

--- The payload of the next notification, or nil after the timeout or a lost connection.
---@param timeout number
---@return string?
function Connection:notification(timeout)
  local handle, deadline = self.handle, core.now() + timeout
  while handle:status(true) ~= "closed" do
    local payload = handle:notification()
    if payload or not loop.ready(handle:wait(), "r", deadline - core.now()) then
      return payload
    end
  end
end

---@return "closed"|"busy"|"idle"|"transaction"|"failed"
function Connection:status()
  return self.handle:status()
end

--- Rolls back whatever is open. The next use connects again.
function Connection:close()
  self.handle:close()
  self.in_transaction = false
end

--- A connection is the simplest source of connections.
---@return moonq.Connection
function Connection:borrow()
  return self
end

--- Ends a borrowing.
function Connection:__close()
  if self.borrower then
    self.borrower:give_back()
  end
end

return connection
