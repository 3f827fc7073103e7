-- Everything that is public, and so can't change. A new name must be added here and to the manual.
local cli = require "spec.support.cli"
local database = require "spec.support.database"
local host = require "spec.support.host"
local moonq = require "moonq"
local process = require "spec.support.process"

local SQL_FUNCTIONS = [[
  cancel(id) delete(id,force) explain(id) explain_backlog(queue,limit_key,serial_key) forget(type)
  enqueue(type,payload,queue,priority,run_at,delay,expires_at,max_attempts,unique_key,unique_for,
    debounce_key,max_delay,serial_key,limit_key,after,if_dependency_fails,meta)
  grant(role,job) output(id,after,max_rows)
  pause(queue) publish(topic,payload,meta,limit_key) rerun(id)
  reschedule(id,queue,priority,run_at) resume(queue,type) retry(id,children) revoke(role,job)
  schedule(name,cron,type,payload,timezone,queue,every,overlap,priority,max_attempts,serial_key,
    limit_key,meta)
  set_limit(type,queue,concurrency,rate,per_key,limit_key) set_retention(done,error,cancelled,type)
  set_weight(limit_key,weight) signal(id,name,value) unschedule(name) watch(id)]]

local RELATIONS = {
  tasks = [[
    id type payload queue priority run_at expires_at max_attempts serial_key limit_key meta status
    created_at attempt started_at finished_at result error progress user_message parent_id]],
  actions = "at role actor action subject tasks",
  failures = "task_id attempt kind message traceback log worker failed_at",
  limits = [[
    kind type queue per_key limit_key declared concurrency starts period used weight backlog]],
  schedules = [[
    name declared cron every timezone overlap type payload queue priority max_attempts serial_key
    limit_key meta next_at last_at skipped_at last_task_id error]],
  stats = [[
    queue type pending waiting running done error cancelled due oldest_due_age paused served
    limited oldest_limited_age]],
  steps = [[
    task_id name kind value error attempts max_attempts signal undo undo_id undo_status created_at
    wake_at finished_at signals awaited timed_out]],
  workers = [[
    id name is_host is_live types queues concurrency listening running started_at seen_at
    expires_at]],
}

local MODULES = {
  moonq = "array connect exec hmac_sha256 json null sleep version",
  ["moonq.client"] = "array lapis luasql new null pgmoon",
  ["moonq.http"] = "request stream",
  ["moonq.json"] = "array decode encode null",
  ["moonq.testing"] = [[
    advance assert_enqueued assert_not_enqueued database drain enqueued run stub_http]],
}

local QUEUE = [[
  cancel claim claim_many close delete enqueue enqueue_many explain explain_backlog forget get list
  migrate output pause publish query rerun reschedule resume retry schedule set_limit set_retention
  set_weight signal stats steps transaction unschedule wait work]]

local CLIENT = "enqueue enqueue_many get output publish signal"

local TASK = [[
  await await_all emit fail heartbeat log patched progress restart sleep snooze spawn spawn_many
  step transaction wait_any wait_signal]]

local BATCH_TASK = "complete emit fail heartbeat log progress retry snooze"

local TASK_FIELDS = [[
  attempt created_at id limit_key max_attempts parent_id payload priority queue scheduled_at
  serial_key type]]

local HANDLER_OPTIONS = [[
  backoff batch command cooperative cron failure_message fair limits max_attempts memory on_cancel
  on_error retention run timeout topics transactional]]

local SHARED_OPTIONS = "around defaults lib on_failure"

local COMMANDS = [[
  cancel cron_add cron_list cron_next cron_remove cron_run delete dev doctor enqueue explain forget
  init limit list migrate pause prune publish rerun reschedule resume retry run show signal status
  watch web weight work]]

local function sorted(list)
  table.sort(list)
  return list
end

local function words(text)
  local list = {}
  for word in text:gsub(",%s+", ","):gmatch("%S+") do
    table.insert(list, word)
  end
  return sorted(list)
end

local function public_keys(map)
  local list = {}
  for name in pairs(map) do
    list[#list + 1] = not name:find("^_") and name or nil
  end
  return sorted(list)
end

local function upvalue(body, wanted)
  for i = 1, debug.getinfo(body, "u").nups do
    local name, value = debug.getupvalue(body, i)
    if name == wanted then
      return value
    end
  end
end

describe("what is public is listed here, and is in the manual:", function()
  local db, q, manual

  setup(function()
    db = database.create()
    q = host.connect(db)
    local text = process.output { "sh", "-c", "cat docs/*.md" }
    local code = {}
    for _, span in text:gmatch("(`+)(.-)%1") do
      table.insert(code, span)
    end
    manual = " " .. table.concat(code, " ") .. " "
  end)

  local function assert_documented(names)
    local missing = {}
    for name in table.concat(names, " "):gmatch("[%w_.-]+") do
      local pattern = "[^%w_]" .. name:gsub("%p", "%%%0") .. "[^%w_]"
      missing[#missing + 1] = not manual:find(pattern) and name or nil
    end
    assert.same({}, missing)
  end

  local function check(listed, found)
    assert.same(words(listed), sorted(found))
    assert_documented(found)
  end

  it("the SQL functions, with their arguments", function()
    local sql = [[
      select proname || '(' || array_to_string(proargnames[:pronargs], ',') || ')' from pg_proc
      where pronamespace = 'moonq'::regnamespace and proname !~ '^_']]
    check(SQL_FUNCTIONS, words(db:psql(sql)))
  end)

  it("the tables and views, with their columns, and no other type", function()
    local types = "select typname from pg_type where typnamespace = 'moonq'::regnamespace"
    assert.same(public_keys(RELATIONS), words(db:psql(types .. " and typname !~ '^_'")))
    for name, columns in pairs(RELATIONS) do
      local sql = [[
        select attname from pg_attribute
        where attrelid = 'moonq.%s'::regclass and attnum > 0 and attname ~ '^[a-z]']]
      check(columns, words(db:psql(sql:format(name))))
      assert_documented { "moonq." .. name }
    end
  end)

  it("the Lua modules and their functions", function()
    local files = process.output { "ls", "lua/moonq" }
    assert.same(words "client.lua http.lua init.lua internal json.lua testing.lua", words(files))
    for name, functions in pairs(MODULES) do
      check(functions, public_keys(require(name)))
    end
  end)

  it("the methods of a queue, a client, a task and a task in a batch", function()
    check(QUEUE, public_keys(getmetatable(q).__index))
    check(CLIENT, public_keys(getmetatable(require("moonq.client").new(print)).__index))
    check(TASK, public_keys(upvalue(require("moonq.internal.handler.task").__index, "Task")))
    local batch = require "moonq.internal.handler.batch.given"
    check(BATCH_TASK, public_keys(upvalue(batch.Task.__index, "Task")))
  end)

  it("the fields of a task, in a handler and from `q:claim`", function()
    local settings, seen = { limit_key = "l", serial_key = "s", meta = { n = 1 } }, {}
    local function look(task)
      table.insert(seen, { public_keys(task), task.meta.n })
    end
    local function parent(task)
      task:spawn("first", "look", nil, settings)
      task:spawn("second", "claimed", nil, settings)
    end
    q:enqueue("parent")
    q:work({ parent = parent, look = look }, { drain = true })
    local claimed = q:claim { types = "claimed", wait = 10 }
    look(claimed)
    assert.same({ { words(TASK_FIELDS), 1 }, { words("db " .. TASK_FIELDS), 1 } }, seen)
    assert.equal(1, q:get(claimed.db:enqueue("child")).meta.n)
    assert_documented(words(TASK_FIELDS))
  end)

  it("the options of a handler and of _moonq.lua", function()
    local function names(module, set)
      local checker = require("moonq.internal.handler." .. module).check
      return { table.unpack(upvalue(checker, set).names) }
    end
    check(HANDLER_OPTIONS, names("definition", "HANDLER"))
    check(SHARED_OPTIONS, names("common", "COMMON"))
  end)

  it("the commands, and each of their flags", function()
    local run, found, flags = cli.on().ok, {}, {}
    for name in run("--help"):match("Commands:(\n.-\n)\n"):gmatch("\n  (%l+ ?%l*)  ") do
      local command = name:gsub(" $", "")
      table.insert(found, (command:gsub(" ", "_")))
      assert_documented { command }
      local help = run("help", command:match("%l+"), command:match(" (%l+)") or {})
      for flag in help:gmatch("\n   (%-%-[%l-]+)") do
        -- The options that Lua and SQL share are described once, under their names there.
        local shared = flag:sub(3):gsub("-", "_")
        flags[#flags + 1] = not manual:find("[^%w_]" .. shared .. "[^%w_]") and flag or nil
      end
    end
    assert.same(words(COMMANDS), sorted(found))
    assert_documented(flags)
  end)

  it("one version", function()
    local script = "{ ls -R rockspec; cat rockspec/*.rockspec rockspec/*/* docs/installing.md; }"
    local versions =
      process.output { "sh", "-c", script .. [[ | grep -oE '\b0\.[0-9]\.0' | sort -u]] }
    assert.same({ "moonq " .. moonq.version }, { cli.on().ok("--version") })
    assert.equal(moonq.version, versions)
  end)
end)
