-- check(world) loads the diaries, prints each verdict, and returns how many passed and failed.
local HOME = require("spec.faults.chaos.world").HOME
local core = require "moonq.core"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local PATIENTLY = { timeout = 3600 } -- a long storm's evidence takes minutes to load

-- The diaries are timed from `booted_at`, which is in seconds since 1970.
local STORM = "create table storm as select timestamptz '%s' as ended_at, %f as booted_at"

local SUMMARY = [[
  select format('%s tasks ran %s times, and %s were rolled back; failed attempts: %s',
    (select count(*) from last_runs), (select count(*) from runs),
    (select count(*) from notes where event = 'rolled back'),
    (select string_agg(count || ' ' || kind, ', ' order by kind)
      from (select kind, count(*) from moonq.failures group by kind) f))]]

local VERDICT = [[
  with wrong as (select to_jsonb(r)::text as row from (%s) r)
  select count(*), array(select row from wrong limit 5) as examples from wrong]]

local LEDGER = [[
  insert into ledger select * from jsonb_populate_recordset(null::ledger, $1)]]

-- A process may have been killed halfway through its last line.
local function read_diaries(directory)
  local diaries = {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(directory)) do
    table.insert(diaries, scratch.read(directory .. "/" .. name):match("^.*\n") or "")
  end
  return table.concat(diaries)
end

local function load_evidence(world)
  local entries = read_diaries(world.env.CHAOS_DIARY):gsub("\\", "\\\\") -- for COPY
  local seconds, microseconds = uv.gettimeofday()
  world.db:psql(STORM:format(world.ended_at, seconds + microseconds / 1e6 - core.now()))
  world.db:psql("create unlogged table diary (entry jsonb)")
  world.db:psql("copy diary from stdin;\n" .. entries .. "\\.\n", PATIENTLY)
  world:ask(LEDGER, world.shop:ledger())
  world.db:psql(scratch.read(HOME .. "/evidence.sql"), PATIENTLY)
end

return function(world)
  load_evidence(world)
  print(world.db:psql(SUMMARY, PATIENTLY))
  local passed, failed = 0, 0
  for sentence, query in scratch.read(HOME .. "/checks.sql"):gmatch("%-%- CHECK (.-)\n(.-);\n") do
    local wrong = world:ask(VERDICT:format(query))
    if wrong.count == 0 then
      passed = passed + 1
      print("ok   " .. sentence)
    else
      failed = failed + 1
      print(("FAIL %s: %d exceptions, such as"):format(sentence, wrong.count))
      print("       " .. table.concat(wrong.examples, "\n       "))
    end
  end
  return passed, failed
end
