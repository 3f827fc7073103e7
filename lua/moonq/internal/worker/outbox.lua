--- What the tasks of a driver have emitted, until the database has it.
---
--- There is no supervisor here to write it in the background. So a few values in a row are each
--- written at once. In a tight loop they gather, and are written by a later `emit`, by the outcome,
--- or during any wait that goes through moonq.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local loop = require "moonq.internal.async.loop"

local outbox = {}

local BURST, MOST_BYTES = 10, 64 << 10

-- The seconds until the next write: as a rule, after a failure, and while something is in its way.
local WRITE_EVERY, AFTER_FAILURE, SOON = 0.05, 1, 0.02

local EMIT = [[
  select fenced::text[], locked::text[]
  from moonq._emit($1, $2, $3, array(select jsonb_array_elements($4::text::jsonb)))]]

--- One claim's part.
---@class moonq.Emitted
---@field values string[] in JSON
---@field written integer how many came before those
---@field is_fenced? boolean a write has found that the claim has lost its task
---@field refusal? moonq.Error why the database would not take some, which were then dropped

---@alias moonq.LeftOut "fenced"|"locked"|"refused"

---@class moonq.Outbox
---@field db moonq.Connection
---@field claims moonq.Claim[] those that have values
---@field bytes integer emitted since the last write
---@field due_at number
local Outbox = {}
Outbox.__index = Outbox

---@param db moonq.Connection
---@return moonq.Outbox
function outbox.new(db)
  return setmetatable({ db = db, claims = {}, bytes = 0, due_at = 0 }, Outbox)
end

---@param db moonq.Connection
---@param claims moonq.Claim[]
---@param left_out table<string, moonq.LeftOut?> gets the ids of the tasks that were
local function send(db, claims, left_out)
  local ids, tokens, written, lists = {}, {}, {}, {}
  for i, claim in ipairs(claims) do
    ids[i], tokens[i], written[i] = claim.task.id, claim.lease.token, claim.emitted.written
    lists[i] = "[" .. table.concat(claim.emitted.values, ",") .. "]"
  end
  local reply = db:select(EMIT, ids, tokens, written, "[" .. table.concat(lists, ",") .. "]")[1]
  for why, their_ids in pairs(reply) do
    for _, id in ipairs(their_ids) do
      left_out[id] = why
    end
  end
end

--- As `send`. If the database will never take some value, that finds whose it is.
---@param db moonq.Connection
---@param claims moonq.Claim[]
---@param left_out table<string, moonq.LeftOut?>
local function send_around_refusals(db, claims, left_out)
  ---@type boolean, any
  local ok, problem = pcall(send, db, claims, left_out)
  if ok then
    return
  end
  local sqlstate = errors.is(problem) and problem.sqlstate
  if not sqlstate or core.error_kind(sqlstate) ~= "refusal" or db.in_transaction then
    error(problem, 0)
  elseif not claims[2] then
    claims[1].emitted.refusal, left_out[claims[1].task.id] = problem, "refused"
    return
  end
  for _, claim in ipairs(claims) do
    send_around_refusals(db, { claim }, left_out)
  end
end

--- Writes all that it can. A transaction of the caller's may yet be rolled back, so what is written
--- inside one is also kept, to be sent again.
---@param self moonq.Outbox
---@return table<string, moonq.LeftOut?> left_out by the tasks' ids
local function write(self)
  local now, left_out, kept = core.now(), {}, {}
  local due_at = math.max(self.due_at, now - BURST * WRITE_EVERY) + WRITE_EVERY
  send_around_refusals(self.db, self.claims, left_out)
  for _, claim in ipairs(self.claims) do
    local emitted = claim.emitted --[[@as moonq.Emitted]]
    local why = left_out[claim.task.id]
    if why == "locked" or self.db.in_transaction and not why then
      kept[#kept + 1] = claim
    else
      emitted.written, emitted.values = emitted.written + #emitted.values, {}
      emitted.is_fenced = why == "fenced"
    end
  end
  self.claims, self.bytes, self.due_at = kept, 0, math.min(due_at, now + WRITE_EVERY)
  return left_out
end

--- If the database is away, the values stay, and a flush will raise its error.
---@param self moonq.Outbox
local function write_if_due(self)
  local is_free = self.db:status() ~= "busy" and not self.db.in_transaction
  if self.claims[1] and is_free and core.now() >= self.due_at then
    local ok, problem = pcall(write, self)
    if not ok and not errors.is(problem) then
      error(problem, 0)
    elseif not ok then
      self.due_at = core.now() + AFTER_FAILURE
    end
  end
end

--- Has what is left written during the caller's waits. That opens no connection, which the caller
--- may have closed on purpose.
---@param self moonq.Outbox
local function write_meanwhile(self)
  local at = self.claims[1] and math.max(self.due_at, core.now() + SOON)
  loop.meanwhile(self, at, function(same)
    if same.db:status() ~= "closed" then
      write_if_due(same)
      write_meanwhile(same)
    end
  end)
end

--- Waits until all that these claims have emitted is written, or never will be.
---@param claims moonq.Claim[]
function Outbox:flush(claims)
  local left_out
  for _, claim in ipairs(claims) do
    if claim.emitted and claim.emitted.values[1] then
      left_out = left_out or write(self)
      while left_out[claim.task.id] == "locked" do
        loop.sleep(SOON)
        left_out = write(self)
      end
    end
  end
end

---@param claim moonq.Claim
---@param json string
function Outbox:add(claim, json)
  claim.emitted = claim.emitted or { values = {}, written = 0 }
  local values = claim.emitted.values
  if not values[1] then
    table.insert(self.claims, claim)
  end
  values[#values + 1], self.bytes = json, self.bytes + #json
  if self.bytes >= MOST_BYTES and not self.db.in_transaction then
    self:flush { claim }
  end
  write_if_due(self)
  write_meanwhile(self)
end

return outbox
