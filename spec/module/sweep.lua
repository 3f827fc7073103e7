-- sweep.lua ACCIDENTS URL SCENE: runs a scene with no allocation to spend, then one, and so on
-- until it has enough. Each refusal costs a full collection, so it runs apart from busted.
local accidents = assert(package.loadlib(arg[1], "luaopen_accidents"))()

-- lua-cjson leaks its own buffer when Lua refuses it memory, which no caller can prevent.
local cjson = require("cjson").new()
for name, action in pairs { encode = cjson.encode, decode = cjson.decode } do
  cjson[name] = function(value)
    return accidents.spare(action, value)
  end
end
require("cjson").new = function()
  return cjson
end

local core = require "moonq.core"
local moonq = require "moonq"

-- The slack is less than one result of libpq's, and more than malloc's bookkeeping varies by.
local SLACK_BYTES, MOST_SWEEPS = 2048, 20

local q = assert(moonq.connect(arg[2]))
local LONG = ("long "):rep(400)
local VALUE = { 1, 0.5, "é\n" .. LONG, { a = moonq.null, b = moonq.array {} }, 9007199254740993 }
local scenes = {}

function scenes.connect()
  assert(moonq.connect(arg[2])):query("select 1")
end

function scenes.query()
  local sql = "select n, n / 2.0::float8 as half, $1::text, $2::bytea from generate_series(1, 3) n"
  assert(q:query(sql, LONG, "\0")[3].text == LONG)
  local _, problem = pcall(q.query, q, "select 1 / 0")
  assert(problem.sqlstate == "22012", problem)
  q:query("listen gossip; notify gossip, 'a rumour that is too long for Lua to have interned'")
  assert(q._source:notification(1))
end

function scenes.claim()
  q:enqueue("feed", VALUE)
  local task = assert(q:claim { types = "feed" })
  task:complete()
end

function scenes.transaction()
  q:transaction(function(tx)
    tx:query("insert into notes values ('half')")
    tx:query("delete from notes")
  end)
end

function scenes.json()
  assert(moonq.json.decode(moonq.json.encode(VALUE))[5] == VALUE[5])
  local _, problem = pcall(moonq.json.encode, { LONG, { print } })
  assert(problem.code == "invalid", problem)
end

function scenes.utilities()
  assert(#core.list_directory("core") > 0 and core.stat(core.real_path("core")).kind == "directory")
  assert(core.clean_text(LONG .. "\xff", 4000) and core.process_name() and core.schema_sql())
  assert(#moonq.hmac_sha256("key", LONG) == 64)
end

function scenes.http()
  assert(moonq.http.request({ url = os.getenv("SERVER_URL"), json = VALUE }).status == 200)
end

local function sweep(scene)
  local budget = -1
  repeat
    budget = budget + 1
    local was_starved, problem = accidents.starve(budget, scene)
    assert(not problem or was_starved and tostring(problem):find("not enough memory"), problem)
    local is_idle = q:query("select now() = statement_timestamp() as idle")[1].idle
    assert(is_idle, "a transaction was left open")
  until not was_starved
  return budget
end

-- What is held outside Lua's own heap, once the threads that were connecting have ended.
local function held()
  repeat
    collectgarbage()
  until #core.list_directory("/proc/self/task") == 1
  collectgarbage()
  collectgarbage()
  return accidents.heap_size() - collectgarbage("count") * 1024,
    #core.list_directory("/proc/self/fd")
end

-- A leak comes back in every sweep. Buffers that grow to fit don't.
local scene, growth = assert(scenes[arg[3]]), nil
scene()
for _ = 1, MOST_SWEEPS do
  local bytes, descriptors = held()
  local rounds = sweep(scene)
  local bytes_after, descriptors_after = held()
  if bytes_after - bytes < SLACK_BYTES and descriptors_after <= descriptors then
    return print(rounds)
  end
  growth = ("%d bytes, %d descriptors"):format(bytes_after - bytes, descriptors_after - descriptors)
end
error("each sweep leaked, the last by " .. growth)
