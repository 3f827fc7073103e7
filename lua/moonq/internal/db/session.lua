--- One attempt's use of the pool: it holds a connection only for a statement or a transaction.
local errors = require "moonq.internal.util.errors"
local pool = require "moonq.internal.db.pool"

local session = {}

local COMMIT = { sql = "commit" }

---@class moonq.Session: moonq.Source
---@field pool moonq.Pool
---@field transactional? boolean all of its statements are one transaction
---@field db? moonq.PooledConnection
---@field borrowed integer
---@field attempt? moonq.Attempt
local Session = {}
Session.__index = Session

---@param connections moonq.Pool
---@param transactional? boolean
---@return moonq.Session
function session.new(connections, transactional)
  return setmetatable({ pool = connections, transactional = transactional, borrowed = 0 }, Session)
end

---@return moonq.Connection
function Session:borrow()
  if self.ended then
    errors.raise("invalid", "task.db was used after its attempt had ended")
  end
  local db = self.db
  if not db then
    db = self.pool:take(self)
    self.db = db
    local ok, problem = pcall(self.pool.prepare, self.pool, db, self)
    if not ok then
      self.db = self.pool:give(db)
      error(problem, 0)
    end
    db.borrower, db.begins = self, self.transactional
  end
  self.borrowed = self.borrowed + 1
  return db
end

function Session:give_back()
  self.borrowed = self.borrowed - 1
  local db = self.db
  if db and self.borrowed == 0 and not self.transactional and not db.in_transaction then
    self.db = self.pool:give(db)
  end
end

--- Whether it has a transaction to commit or roll back.
---@return boolean
function Session:is_open()
  return self.db ~= nil and (self.db.depth > 0 or self.db.in_transaction == true)
end

--- Commits a transactional handler's writes together with `done`, which goes last: fencing first
--- would keep the task's row locked against its own progress.
---@param statement moonq.Statement a call of moonq._commit or moonq._commit_batch
---@return boolean freed whether other tasks may have become ready
function Session:commit(statement)
  local db = assert(self.db)
  if db:status() == "failed" then
    errors.raise("sql", "the transaction was rolled back, because one of its statements failed")
  end
  if db.is_direct then
    db:run(statement, COMMIT, pool.RESET)
    db.used, db.has_state, db.last_user = false, false, nil
  else
    db:run(statement, COMMIT)
  end
  return db:rows(1)[1].freed
end

--- Rolls back whatever is open, and leaves nothing behind in any connection.
function Session:finish()
  local db = self.db
  self.ended, self.db = true, nil
  if db then
    db.depth, db.begins = 0, false
    if db.in_transaction and db:status() ~= "busy" then
      pcall(db.send, db, db.timeout, { sql = "rollback" })
    end
    self.pool:give(db)
  end
  self.pool:forget(self)
end

return session
