-- A database with real hosts, whose handlers can tell the spec where they are and wait for it.
--
--   local s = scene.new()                     -- or scene.new(db); s.db, s.q
--   s:start(handlers, "--lease", "2s")        -- as spec.support.host; also s:spawn and s:drain
--   s:via(link):start(handlers)               -- through anything with a `url`
--   local id = s:enqueue("feed")
--   s:await(id, "done")                       -- the task, once it has that status
--   s:settle()                                -- waits until no task is unfinished
--   s:tally()                                 -- "done 1: 9, error 3: 1": status, attempt and count
--   s:failures(id), s:kinds(id)               -- its rows in moonq.failures; "lost error"
--   local lock = s:transaction(sql)           -- stays open until lock:query("commit")
--
-- In a handler:                               In the spec:
--   note("ran", text)                           s:notes("ran"), s:await_notes("ran", count)
--   hold("latch"), open("latch")                s:open("latch")
--   pid(), moonq                                s:await_death(pid)
local assert = require "luassert"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local scene = {}

-- It becomes the start of a handler's first line, so line numbers stay as they are written.
local PRELUDE = [[
  local moonq = require "moonq"
  local function pid()
    local file <close> = io.open("/proc/self/stat")
    return file:read("n")
  end
  local function note(name, text)
    local file <close> = io.open(NOTES .. name, "a")
    file:write(text or pid(), "\n")
  end
  local function open(name)
    io.open(NOTES .. name .. ".open", "w"):close()
  end
  local function hold(name)
    while not os.rename(NOTES .. name .. ".open", NOTES .. name .. ".open") do moonq.sleep(0.01) end
  end
]]

local Scene = {}
Scene.__index = Scene

-- Notes "began" with its pid, and returns its attempt once the latch "end" is open.
scene.HELD = [[return function(task) note "began" hold "end" return task.attempt end]]
scene.EMPTY = "return function() end"

function scene.new(db)
  db = db or database.create()
  return setmetatable({ db = db, target = db, q = host.connect(db), directory = scratch() }, Scene)
end

function Scene:via(target)
  return setmetatable({ target = target }, {
    __index = self,
  })
end

function Scene:source(text)
  return ("local NOTES = %q %s "):format(self.directory .. "/", (PRELUDE:gsub("%s+", " "))) .. text
end

for _, name in ipairs { "spawn", "start", "drain" } do
  Scene[name] = function(self, handlers, ...)
    local sources = {}
    for task_type, text in pairs(handlers) do
      sources[task_type] = self:source(text)
    end
    return host[name](self.target, sources, ...)
  end
end

function Scene:enqueue(...)
  return self.q:enqueue(...)
end

-- Their payloads count from 1.
function Scene:enqueue_series(task_type, count)
  local sql = [[
    insert into moonq.tasks (type, payload) select $1, to_jsonb(n) from generate_series(1, $2) n]]
  self.q:query(sql, task_type, count)
end

function Scene:value(sql, ...)
  local _, value = next(self.q:query(sql, ...)[1] or {})
  return value
end

function Scene:await_value(expected, sql, timeout)
  eventually(function()
    assert.equal(expected, self:value(sql))
    return true
  end, timeout)
end

function Scene:transaction(sql, ...)
  local other = host.connect(self.db)
  other:query("begin")
  other:query(sql, ...)
  return other
end

function Scene:await(id, status)
  return eventually(function()
    local task = self.q:get(id)
    return assert.equal(status, task.status, task.error) and task
  end)
end

function Scene:tally()
  return self:value [[
    select string_agg(format('%s %s: %s', status, attempt, count), ', ' order by status, attempt)
    from (select status, attempt, count(*) from moonq.tasks group by 1, 2) counts]]
end

function Scene:settle(timeout)
  local function is_settled()
    return self:value [[
      select count(*) = 0 from moonq.tasks where status in ('pending', 'running', 'waiting')]]
  end
  eventually(is_settled, timeout, function()
    return self:tally()
  end)
  return self:tally()
end

function Scene:failures(id)
  local sql =
    "select * from moonq.failures where task_id = coalesce($1, task_id) order by failed_at"
  return self.q:query(sql, id)
end

function Scene:kinds(id)
  local kinds = {}
  for i, failure in ipairs(self:failures(id)) do
    kinds[i] = failure.kind
  end
  return table.concat(kinds, " ")
end

function Scene:notes(name)
  local lines = {}
  for line in (scratch.read(self.directory .. "/" .. name) or ""):gmatch("(.-)\n") do
    table.insert(lines, math.tointeger(tonumber(line) or 0.5) or line)
  end
  return lines
end

function Scene:await_notes(name, count)
  local function enough()
    local lines = self:notes(name)
    return #lines >= (count or 1) and lines
  end
  return eventually(enough, nil, function()
    return ("%d notes of %q; the tasks are %s"):format(#self:notes(name), name, self:tally())
  end)
end

function Scene:open(name)
  scratch.write(("%s/%s.open"):format(self.directory, name), "")
end

function Scene:await_death(pid)
  eventually(function()
    return not process.alive(pid)
  end)
end

local LEADERS = [[
  select count(*) from pg_locks join pg_database d on d.oid = database
  where datname = current_database() and locktype = 'advisory' and objid::int < 0]]

function Scene:await_leaders(count)
  self:await_value(count, LEADERS)
end

-- Until that many hosts listen, and each group that serves the same tasks has its leader.
function Scene:await_idle(hosts)
  self:await_value(hosts, "select count(*) from moonq._workers where listening")
  local groups = [[
    select count(distinct (array(select unnest(types) order by 1), queues))
    from moonq._workers where listening]]
  self:await_value(true, ("select (%s) = (%s)"):format(LEADERS, groups))
end

return scene
