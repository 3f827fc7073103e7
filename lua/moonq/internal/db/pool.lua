--- The connections behind `task.db`, opened on demand. Each is reset before another task gets it.
local connection = require "moonq.internal.db.connection"
local loop = require "moonq.internal.async.loop"

local pool = {}

pool.RESET = { sql = "call moonq._reset()" }

---@class moonq.PooledConnection: moonq.Connection
---@field last_user? table whose session settings it may have
---@field permit? any in a host: see core/host/runner/permits.h

--- What a host adds to a pool: see runner/admission.lua.
---@class moonq.Admission
---@field permit fun(handle: any): any
---@field excuse fun(user: table): table
---@field connect fun(db: moonq.PooledConnection, user: table, may_wait: boolean)

---@class moonq.Pool
---@field conninfo string
---@field timeout? number
---@field admission? moonq.Admission
---@field size integer
---@field open integer
---@field idle moonq.PooledConnection[]
---@field waiting moonq.Fiber[]
local Pool = {}
Pool.__index = Pool

---@param conninfo string
---@param size integer
---@param timeout? number
---@param admission? moonq.Admission
---@return moonq.Pool
function pool.new(conninfo, size, timeout, admission)
  local fields = { conninfo = conninfo, size = size, timeout = timeout, admission = admission }
  fields.open, fields.idle, fields.waiting = 0, {}, {}
  return setmetatable(fields, Pool)
end

---@param self moonq.Pool
local function wake_next(self)
  if self.waiting[1] and self.idle[1] then
    loop.wake(table.remove(self.waiting, 1))
  end
end

--- A fiber that is stopped while it waits must leave the line, and pass on a wake-up that it got.
---@param self moonq.Pool
---@param fiber moonq.Fiber
---@param user table
local function wait_in_line(self, fiber, user)
  local was_resumed = false
  local _ <close> = self.admission and self.admission.excuse(user)
  local _ <close> = setmetatable({}, {
    __close = function()
      for place = was_resumed and 0 or #self.waiting, 1, -1 do
        if self.waiting[place] == fiber then
          table.remove(self.waiting, place)
        end
      end
      return was_resumed or wake_next(self)
    end,
  })
  table.insert(self.waiting, fiber)
  was_resumed = loop.park()
end

---@param self moonq.Pool
---@param place integer
---@return moonq.PooledConnection?
local function take_idle(self, place)
  local db = table.remove(self.idle, place)
  if db and db.permit then
    db.permit:unpark()
  end
  return db
end

---@param self moonq.Pool
---@param user table
---@return moonq.PooledConnection? connection an idle one with this user's settings
local function take_own(self, user)
  for place, db in ipairs(self.idle) do
    if db.last_user == user then
      return take_idle(self, place)
    end
  end
end

--- A caller that can't yield can't wait either, so it gets a connection beyond the pool's size.
---@param user table
---@return moonq.PooledConnection
function Pool:take(user)
  local fiber = loop.fiber()
  while fiber and not self.idle[1] and self.open >= self.size do
    wait_in_line(self, fiber, user)
  end
  local db = take_own(self, user) or take_idle(self, #self.idle)
  if not db then
    self.open = self.open + 1
    db = connection.new(self.conninfo, self.timeout) --[[@as moonq.PooledConnection]]
    db.permit = self.admission and self.admission.permit(db.handle)
  end
  return db
end

--- A pooler's session may be the application's too, so it is not reset. If it seems to hold a
--- handler's state, the connection is closed, and a pooler in session mode clears it.
---@param db moonq.PooledConnection
local function reset(db)
  if db:check_direct() then
    db:send(db.timeout, pool.RESET)
  elseif db.has_state then
    db:close()
  end
end

--- Clears what a user's SQL has left in the session, or else closes it.
---@param db moonq.PooledConnection
local function clean(db)
  if db.used and (db.handle:status(true) == "closed" or not pcall(reset, db)) then
    db:close()
  end
  db.used, db.has_state = false, false
end

--- Connects, and clears what another user left in the session.
---@param db moonq.PooledConnection
---@param user table
function Pool:prepare(db, user)
  if db.last_user ~= user then
    clean(db)
  end
  if not self.admission then
    db:connect()
  elseif db.handle:status(true) == "closed" then
    self.admission.connect(db, user, loop.fiber() ~= nil or self.open - #self.idle == 1)
  end
  if db.is_direct == nil and db:check_direct() then
    db:run(pool.RESET) -- for the setting that it makes
  end
  db.last_user = user
end

--- A host closes it soon, unless its user may count on what it has set in the session.
---@param db moonq.PooledConnection
function Pool:give(db)
  if db:status() ~= "idle" or self.open > self.size then
    db:close()
  end
  db.depth, db.begins, db.borrower = 0, false, nil
  if self.open > self.size then
    self.open = self.open - 1
    if db.permit then
      db.permit:release()
    end
    return
  end
  local is_closed = db:status() == "closed"
  table.insert(self.idle, is_closed and 1 or #self.idle + 1, db)
  if db.permit and (is_closed or not db.has_state) then
    db.permit:park()
  end
  wake_next(self)
end

--- Ends what a user left in an idle session, such as its advisory locks.
---@param user table
function Pool:forget(user)
  local db = take_own(self, user)
  while db do
    db.last_user = nil
    clean(db)
    self:give(db)
    db = take_own(self, user)
  end
end

function Pool:close()
  for _, db in ipairs(self.idle) do
    db:close()
  end
end

return pool
