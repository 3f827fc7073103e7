--- Waits for the protocol in core/queue, which decides what is sent and reads the replies. Each
--- claim brings a lease of its own, and does a share of the chores, so that a queue needs no host.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local outbox = require "moonq.internal.worker.outbox"
local pool = require "moonq.internal.db.pool"
local schema = require "moonq.internal.db.schema"

local driver = {}

local POLL, PROGRESS_EVERY, PROGRESS_BURST, KEEP_DECLARED_EVERY = 1, 0.1, 10, 5

---@class moonq.Wanted: moonq.ClaimManyOptions
---@field lease number
---@field wait number
---@field attempts integer[] the default for each of the types

--- A task that this process has claimed.
---@class moonq.Claim
---@field task table
---@field handle userdata
---@field is_limited boolean it was counted against a limit
---@field batch_limit? integer the largest batch that it may be in
---@field is_put_back? boolean its batch has left it for a later claim
---@field lease { token: integer, tasks: integer } shared by the tasks of one claim
---@field progress_at? number when progress may next be written
---@field user_message? string the last that was reported
---@field emitted? moonq.Emitted
---@field has_left? boolean its outcome is committed, so it no longer counts in the lease's tasks

---@class moonq.Driver
---@field db moonq.Connection
---@field core any
---@field pool moonq.Pool for `task.db`
---@field outbox moonq.Outbox
---@field is_test? boolean it sweeps only when told to, never prunes, and waits nothing out
---@field declared? { id: integer, lease: number, renew_at: number } while `q:work` runs
---@field checked_for? number the `opened_at` of the session in which the schema was checked
local Driver = {}
Driver.__index = Driver

---@param db moonq.Connection
---@param is_test? boolean
---@return moonq.Driver
function driver.new(db, is_test)
  local self = { db = db, is_test = is_test, pool = pool.new(db.conninfo, 1, db.timeout) }
  self.core = core.driver(db.handle, db.timeout, not is_test)
  self.outbox = outbox.new(db)
  return setmetatable(self, Driver)
end

--- Calls a method of core/binding/queue.c, and waits for the reply if that sends a request.
---@param method string
---@param ... any
---@return boolean sent
function Driver:request(method, ...)
  self.db:open()
  if not self.core[method](self.core, ...) then
    return false
  end
  local ok, problem = pcall(self.db.finish, self.db)
  if ok or errors.is(problem) then
    self.core:receive()
  end
  return ok or error(problem, 0)
end

function Driver:check()
  local db = self.db
  db:open()
  if db.in_transaction then
    errors.raise("invalid", "claim: not inside a transaction, as a claim must commit at once")
  elseif self.checked_for ~= db.opened_at then
    schema.check(db)
    self.core:rewind()
    self.checked_for = db.opened_at
  end
end

--- Counts as a live host with these declarations, until the returned value is closed.
---@param encoded string
---@param task_lease number they must outlast a task, during which nothing may renew them
---@return table
function Driver:declare(encoded, task_lease)
  local db, id, lease = self.db, core.random_id(), task_lease + 2 * KEEP_DECLARED_EVERY
  db:select("select moonq._declare($1, $2, $3)", encoded, id, lease)
  self.declared = { id = id, lease = lease, renew_at = core.now() + KEEP_DECLARED_EVERY }
  return setmetatable({}, {
    __close = function()
      self.declared = nil
      return db:status() == "idle" and pcall(db.select, db, "select moonq._withdraw($1)", id)
    end,
  })
end

function Driver:keep_declared()
  local declared = self.declared
  if declared and core.now() >= declared.renew_at then
    self.db:select("select moonq._keep_declared($1, $2)", declared.id, declared.lease)
    declared.renew_at = core.now() + KEEP_DECLARED_EVERY
  end
end

--- Renews the lease, and writes any new progress.
---@param claim moonq.Claim
function Driver:renew(claim)
  self:request("renew", claim.handle)
  self:keep_declared()
end

--- As in a host, a chore that the server refuses is left for next time, and stops no claim.
function Driver:sweep_if_due()
  if not self.is_test and core.now() >= self.core:status().sweep_at then
    ---@type boolean, any
    local ok, problem = pcall(self.request, self, "sweep", core.now() - self.db.opened_at)
    if not ok and not (errors.is(problem) and problem.code == "sql") then
      error(problem, 0)
    end
  end
end

---@param self moonq.Driver
---@param wanted moonq.Wanted
local function begin(self, wanted)
  local token, name = core.random_id(), core.process_name()
  self.core:begin(token, name, wanted.lease, wanted.types, wanted.attempts, wanted.queues)
end

---@param self moonq.Driver
---@return moonq.Claim[]
local function claimed(self)
  local claims, last_token = self.core:claimed()
  local lease = { token = last_token, tasks = #claims }
  for _, claim in ipairs(claims) do
    claim.lease = lease
  end
  return claims
end

--- Starts a task ahead of all others. In the transaction that enqueued it, no other worker can.
---@param id string
---@param wanted moonq.Wanted
---@return moonq.Claim
function Driver:start(id, wanted)
  begin(self, wanted)
  self:request("start", id)
  return claimed(self)[1]
end

--- Claims what is due now.
---@param wanted moonq.Wanted
---@return moonq.Claim[]
function Driver:take(wanted)
  self:check()
  self:request("void")
  self:keep_declared()
  self:sweep_if_due()
  begin(self, wanted)
  repeat
  until not self:request("search", wanted.count)
  return claimed(self)
end

--- Listens and claims, until there is a task, the time is up or the session has been replaced.
---@param wanted moonq.Wanted
---@param deadline number
---@return moonq.Claim[]
function Driver:listen_and_take(wanted, deadline)
  local db = self.db
  local listener <close> = db:listen("moonq_wake")
  local opened_at, is_arming = db.opened_at, false
  -- A failure to arm or disarm may leave locks in the session, which would mislead other workers.
  local _ <close> = setmetatable({}, {
    __close = function()
      if self.core:disarm() and not pcall(db.finish, db) or is_arming then
        db:close()
      end
    end,
  })
  local payload, poll_at = nil, 0
  while true do
    if listener.hears then
      is_arming = true
      self:request("arm", payload)
      is_arming = false
    end
    poll_at = math.min(poll_at, self.core:status().due_at)
    if not payload or core.now() >= poll_at then
      local claims = self:take(wanted)
      if claims[1] or core.now() >= deadline or db.opened_at ~= opened_at then
        return claims
      end
      local status = self.core:status()
      poll_at = math.min(status.due_at, status.sweep_at, core.now() + POLL, deadline)
    end
    local arm_at = listener.hears and self.core:status().arm_at or math.huge
    payload = db:notification(math.min(poll_at, arm_at) - core.now())
  end
end

--- Claims, waiting up to `wanted.wait` for something to claim.
---@param wanted moonq.Wanted
---@return moonq.Claim[]
function Driver:wait_and_take(wanted)
  local deadline = core.now() + wanted.wait
  local claims = self:take(wanted)
  while not claims[1] and core.now() < deadline do
    claims = self:listen_and_take(wanted, deadline)
  end
  return claims
end

--- Keeps a line, for the record of a failure.
---@param claim? moonq.Claim nil for a line about a whole batch
---@param line string
function Driver:log(claim, line)
  if claim then
    self.core:log(claim.handle, line)
  end
end

--- Renews the lease too. A few reports in a row are all written, as nothing would write the last of
--- them later. In a tight loop, most wait for the next one or for the outcome.
---@param claim moonq.Claim
---@param fraction? number
---@param user_message? string
function Driver:progress(claim, fraction, user_message)
  self.core:progress(claim.handle, fraction, user_message)
  claim.user_message = user_message or claim.user_message
  local now, due_at = core.now(), claim.progress_at or 0
  if now >= due_at then
    claim.progress_at = math.max(due_at, now - PROGRESS_BURST * PROGRESS_EVERY) + PROGRESS_EVERY
    self:renew(claim)
  end
end

--- Raises once a write has shown that the claim has lost its task.
---@param claim moonq.Claim
---@param json string
function Driver:emit(claim, json)
  self.outbox:add(claim, json)
  if claim.emitted.is_fenced then
    errors.raise("fenced", "this attempt no longer holds task %s", claim.task.id)
  end
end

--- Waits until what these claims have emitted is stored. Safe to repeat.
---@param claims moonq.Claim[]
function Driver:flush(claims)
  self.outbox:flush(claims)
end

--- Sets the outcome that `write` sends.
---@param claim moonq.Claim
---@param outcome moonq.Outcome
---@param backoff? number the handler's
function Driver:finish(claim, outcome, backoff)
  local delay, text = outcome.delay or backoff, outcome.result or outcome.message or outcome.hold
  local user_message = outcome.user_message or claim.user_message
  local verdict, traceback, batch_limit = outcome.verdict, outcome.traceback, outcome.batch_limit
  self.core:finish(claim.handle, verdict, delay, text, traceback, user_message, batch_limit)
end

--- Output that the database has refused is treated as an outcome that it refuses: that raises once,
--- and is replaced by a failure.
---@param self moonq.Driver
---@param claim moonq.Claim
local function write_output(self, claim)
  self:flush { claim }
  local refusal = claim.emitted.refusal
  if refusal then
    claim.emitted.refusal = nil
    local message = "its output could not be recorded: " .. refusal.message
    self:finish(claim, { verdict = "error", message = message })
    error(refusal, 0)
  end
end

--- Safe to repeat. The last task to leave a lease ends it; one that leaves inside the caller's
--- transaction may come back, so that lease is left to lapse.
---@param claim moonq.Claim
---@return boolean written false if the task was no longer this claim's
function Driver:write(claim)
  self.db:open()
  if claim.emitted then
    write_output(self, claim)
  end
  local lease, leaves = claim.lease, not self.db.in_transaction
  self:request("write", claim.handle, leaves and lease.tasks == 1)
  claim.has_left, lease.tasks = leaves, lease.tasks - (leaves and 1 or 0)
  return not self.core:is_fenced(claim.handle)
end

return driver
