-- A worker that claims in SQL, so that a trial can spoil its cursor, or keep its claim open.
local host = require "spec.support.host"

local bare_worker = {}

local ID = 77

-- A claim that runs out of time before it starts a task is made again, as a real worker's is.
local MOST_TRIES = 30

local TAKE = [[
  with reply as materialized (
    select * from moonq._take(
      (
        $1, $2, string_to_array($3, ' '), array_fill(20, array[9]), '{}', string_to_array($4, ' '),
        $5, $5, 1e6, null, null, null, 0, null
      )::moonq._request,
      $6::text::moonq._cursor
    )
  )
  select cursor::text, more, encode(records, 'hex') as records from reply]]

local STARTED = [[
  select payload as n
  from moonq.tasks
  where status = 'running' and _worker = $1 and _token = $2
  order by position(uuid_send(id) in decode($3, 'hex'))]]

local SPOIL = [[
  with spoilt as (
    select jsonb_populate_record($1::text::moonq._cursor, $2::text::jsonb) as cursor
  )
  select cursor::text from spoilt]]

local Worker = {}
Worker.__index = Worker

function bare_worker.new(db)
  local q = host.connect(db)
  q:query("select moonq._beat($1, 'bare', false, '{}', null, null, null, 3e6)", ID)
  return setmetatable({ q = q, token = 0 }, Worker)
end

-- Returns the numbers of the tasks that it has started, in order, and leaves the claim open.
function Worker:begin_claim(wanted)
  local types = table.concat(wanted.types, " ")
  local queues = wanted.queues and table.concat(wanted.queues, " ")
  self.token = self.token + 1
  self.q:query("begin isolation level read committed")
  local reply
  for _ = 1, MOST_TRIES do
    reply = self.q:query(TAKE, ID, self.token, types, queues, wanted.count, self.cursor)[1]
    self.cursor = reply.cursor
    if reply.records or not reply.more then
      break
    end
  end
  assert(reply.records or not reply.more, "the claim gets no further")
  local numbers = {}
  for i, row in ipairs(self.q:query(STARTED, ID, self.token, reply.records)) do
    numbers[i] = row.n
  end
  return numbers
end

function Worker:commit()
  self.q:query("commit")
end

function Worker:holds_limits_lock()
  return self.q:query [[
    select from pg_locks
    where pid = pg_backend_pid() and (classid, objid) = (moonq._lock_space(), 1)]][1] ~= nil
end

-- `fields` is a JSON object with some of the fields of a moonq._cursor.
function Worker:spoil_cursor(fields)
  self.cursor = self.cursor and self.q:query(SPOIL, self.cursor, fields)[1].cursor
end

return bare_worker
