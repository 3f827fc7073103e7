-- A worker that claims only when the spec says so. Like a host, it keeps its lease and its cursor.
-- It knows a task by its payload, and leaves what it starts running.
--
--   local w = claimer.new(db)              -- serves the type "call"; or { types =, queues = }
--   w:claim(2)                             -- one claim: { "a", "b" }, in the order of its reply
--   w:take(2)                              -- claims until it has two, or there is no more
--   w:drain()                              -- claims until there is no more
--   w:begin(2)   w:commit()                -- a claim that stays under way in between
--   local session = w:race(2)              -- a claim in a psql, once it ends or waits for a lock
--   w:cost_of(function() w:take(1) end)    -- its claims' .buffers and index .entries
--   w:age_cursor("11 s")
--
--   claimer.enqueue(q, "a b", { priority = 1 })          -- one statement for each task
--   claimer.insert(q, 100, { limit_key = "'u' || n" })   -- one for all, with payloads from 1 on
local cjson = require "cjson"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"

local claimer = {}

local Claimer = {}
Claimer.__index = Claimer

local TAKE = [[
  select cursor::text, encode(records, 'hex') as records, more
  from moonq._take(jsonb_populate_record(null::moonq._request, %s), %s::text::moonq._cursor)]]

local UNTIL_ANSWERED = [[
  do $$ declare reply record; last_cursor text; begin loop
    %s into reply;
    exit when reply.records is not null or not reply.more;
    last_cursor := reply.cursor;
  end loop; end $$]]

local SPENT = [[
  select sum(pg_stat_get_xact_blocks_fetched(oid))::bigint as buffers,
    sum(pg_stat_get_xact_tuples_returned(oid))::bigint as entries
  from pg_class where relnamespace = 'moonq'::regnamespace]]

local AGE = [[
  select jsonb_populate_record(
    $1::text::moonq._cursor, jsonb_build_object('made_at', now() - $2::text::interval)
  )::text]]

local last_id = 0

-- A connection on which waiting for a lock is an error.
function claimer.connect(db)
  local q = flow.connect(db)
  q:query("set default_transaction_isolation = 'read committed'; set lock_timeout = '2s'")
  return q
end

function claimer.new(db, options)
  options = options or {}
  last_id = last_id + 1
  local self = setmetatable({ db = db, q = claimer.connect(db), id = last_id, token = 0 }, Claimer)
  self.types, self.queues = options.types or { "call" }, options.queues
  self:renew()
  return self
end

function Claimer:renew()
  self.q:query("select moonq._beat($1, 'spec', false, '{}', null, null, null, 86400)", self.id)
end

function Claimer:next_claim(count, cursor)
  local attempts = {}
  for index in ipairs(self.types) do
    attempts[index] = 20
  end
  self.token = self.token + 1
  local request = cjson.encode {
    worker = self.id,
    token = self.token,
    types = self.types,
    attempts = attempts,
    quick_types = self.types,
    queues = self.queues,
    slots = count,
    wanted = count,
    bytes = 4 * 1024 * 1024,
    locked_tasks = 0,
  }
  return TAKE:format("'" .. request .. "'", cursor)
end

-- The start of each record's last field, which is the payload: a byte for its version, then JSON.
local function payloads_of(hex)
  local payloads, at = {}, 1
  local function read(bytes)
    at = at + 2 * bytes
    return hex:sub(at - 2 * bytes, at - 1)
  end
  while at <= #hex do
    local field
    for _ = 1, tonumber(read(4), 16) do
      local length = read(8):sub(9) -- after the type
      field = length ~= "ffffffff" and read(tonumber(length, 16))
    end
    local json = field:sub(3, 80):gsub("..", function(digits)
      return string.char(tonumber(digits, 16))
    end)
    table.insert(payloads, json:match('[^"]+'))
  end
  return payloads
end

local function send(self, count)
  local reply = self.q:query(self:next_claim(count, "$1"), self.cursor)[1]
  self.cursor, self.more = reply.cursor, reply.more
  return payloads_of(reply.records or "")
end

function Claimer:claim(count)
  if not self.cost then
    return send(self, count)
  end
  self.q:query("begin")
  local before = self.q:query(SPENT)[1]
  local payloads = send(self, count)
  for name, after in pairs(self.q:query(SPENT)[1]) do
    self.cost[name] = self.cost[name] + after - before[name]
  end
  self:commit()
  return payloads
end

-- A claim returns when its time is up, so on a slow machine it may take several.
function Claimer:take(count)
  local all = {}
  for _ = 1, 2000 do
    local payloads = self:claim(math.min(count - #all, 500))
    table.move(payloads, 1, #payloads, #all + 1, all)
    if #all >= count or #payloads == 0 and not self.more then
      return all
    end
  end
  error(("still told of more after 2,000 claims, which started %d tasks"):format(#all))
end

function Claimer:drain()
  return self:take(math.maxinteger)
end

function Claimer:begin(count)
  self.q:query("begin")
  return self:take(count)
end

function Claimer:commit()
  self.q:query("commit")
end

function Claimer:cost_of(action)
  local cost = { buffers = 0, entries = 0 }
  self.cost = cost
  action()
  self.cost = nil
  return cost
end

function Claimer:age_cursor(age)
  self.cursor = flow.value(self.q, AGE, self.cursor, age)
end

-- Starts `sql` in a psql of its own, and returns that once it has ended or waits for a lock.
function claimer.race(db, sql)
  local q, session = flow.connect(db), db:session()
  local waiting = "pg_stat_activity where datname = $1 and wait_event_type = 'Lock'"
  session:write("set default_transaction_isolation = 'read committed';\n" .. sql .. ";\n")
  session:close_stdin()
  eventually(function()
    return session.code or flow.count(q, waiting, db.name) > 0
  end)
  return session
end

function Claimer:race(count)
  return claimer.race(self.db, UNTIL_ANSWERED:format(self:next_claim(count, "last_cursor")))
end

-- `columns` holds SQL, in which `n` is the task's number.
function claimer.insert(q, count, columns)
  local all, names, values = { type = "'call'", payload = "to_jsonb(n)" }, {}, {}
  for name, value in pairs(columns or {}) do
    all[name] = value
  end
  for name, value in pairs(all) do
    table.insert(names, name)
    table.insert(values, value)
  end
  local sql = "insert into moonq.tasks (%s) select %s from generate_series(1, %d) n"
  q:query(sql:format(table.concat(names, ", "), table.concat(values, ", "), count))
end

function claimer.enqueue(q, names, columns)
  local own = {}
  for name, value in pairs(columns or {}) do
    own[name] = value
  end
  for name in names:gmatch("%S+") do
    own.payload = ([['"%s"']]):format(name)
    claimer.insert(q, 1, own)
  end
end

-- Ends the running task that has this payload.
function claimer.complete(q, name)
  local sql = [[
    select moonq._complete(array[id], array[_token], array[null::jsonb], array[null::text])
    from moonq.tasks where status = 'running' and payload = to_jsonb($1::text)]]
  assert(q:query(sql, name)[1], name .. " is not running")
end

-- A transaction that has run `sql`, and stays open.
function claimer.hold(db, sql)
  local q = claimer.connect(db)
  q:query("begin")
  q:query(sql)
  return q
end

function claimer.make_fair(q)
  q:query("insert into moonq._types (type, topics, fair) values ('call', '{}', true)")
end

-- One round of healing, as if its time had come.
function claimer.heal(q, batch)
  q:query("update moonq._healing set due_at = now()")
  q:query("select moonq._heal($1)", batch or 2000)
end

-- From now on claims act as under a statement_timeout that leaves them no time to spare. A
-- function's own setting starts no timer, so a slow machine can't make them fail.
function claimer.hurry(q)
  q:query("alter function moonq._take set statement_timeout = '1ms'")
end

return claimer
