-- A property: whatever happens to the hosts, a reader that follows a task gets each row once, in
-- order, and has them all when it sees the task finish. SEED=N tries another order of faults.
local eventually = require "spec.support.eventually"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"

local SEED, TASKS_EACH, FAULTS = math.tointeger(os.getenv("SEED")) or 1, 3, 6

-- Each run has a name of its own, and counts from 1 until the spec lets it end. It slows down as
-- it goes, or on a loaded machine the reader would fall ever further behind.
local COUNT = [[
  local run, n = ("%d-%d"):format(pid(), math.random(0)), 0
  repeat
    for _ = 1, math.random(20) do
      n = n + 1
      task:emit { run = run, n = n }
    end
    moonq.sleep(0.03 + n / 1000)
  until os.rename(NOTES .. "end.open", NOTES .. "end.open")
  return { run = run, n = n }]]

local HANDLERS = {}
for name, setting in pairs {
  plain = "",
  cooperative = "cooperative = true,",
  transactional = "transactional = true,",
} do
  local source = "return { %s max_attempts = 100, backoff = 0, run = function(task) %s %s end }"
  HANDLERS[name] = source:format(setting, "task.db:query 'select 1'", COUNT)
end

-- Reads as docs/output.md says to, and checks each row as it comes.
local function follow(q, reader)
  if reader.task then
    return
  end
  local task = q:get(reader.id)
  for _, row in ipairs(q:output(reader.id, #reader)) do
    local last, value = reader[#reader] or { attempt = 1, value = {} }, row.value
    assert.equal(#reader + 1, row.seq)
    assert.is_true(row.attempt >= last.attempt)
    if value.run == last.value.run then
      assert.same({ last.attempt, last.value.n + 1 }, { row.attempt, value.n })
    else
      assert.same({ 1, nil }, { value.n, reader.runs[value.run] })
      reader.runs[value.run] = true
    end
    reader[row.seq] = row
  end
  reader.task = task.status == "done" and task or nil
end

it("a reader sees each seq once and in order, while hosts die and lose replies", function()
  math.randomseed(SEED)
  local s, readers, hosts = scene.new(), {}, {}
  for name in pairs(HANDLERS) do
    for _ = 1, TASKS_EACH do
      table.insert(readers, { id = s:enqueue(name), runs = {} })
    end
  end
  local link = proxy.start(s.db)

  local function start(place)
    hosts[place] = s:via(link):start(HANDLERS, "--lease", "2s", "--concurrency", 5)
  end

  -- `eventually` would swallow a reader's failure, so that is raised afterwards.
  local function follow_until(is_reached)
    local ok, problem = true, nil
    eventually(function()
      for _, reader in ipairs(readers) do
        ok, problem = pcall(follow, s.q, reader)
        if not ok then
          return true
        end
      end
      return is_reached()
    end, 60)
    assert(ok, problem)
  end

  local function rows_seen()
    local count = 0
    for _, reader in ipairs(readers) do
      count = count + #reader
    end
    return count
  end

  local function kill_host(place)
    hosts[place]:signal("KILL")
    start(place)
  end

  local faults = {
    kill_host,
    function(place)
      process.kill_together(hosts[place]:children())
    end,
    function()
      link:lose_reply("moonq%._emit")
      link:drop() -- so that the statement is sent as text again
      link:wait_for_lost_reply()
    end,
  }

  start(1)
  start(2)
  local first = math.random(#faults)
  for i = 1, FAULTS do
    local enough = rows_seen() + math.random(100, 800)
    follow_until(function()
      return rows_seen() >= enough
    end)
    faults[(first + i) % #faults + 1](math.random(2))
  end
  s:open "end"
  follow_until(function()
    for _, reader in ipairs(readers) do
      if not reader.task then
        return false
      end
    end
    return true
  end)

  local retried = 0
  for _, reader in ipairs(readers) do
    assert.same(reader.task.result, reader[#reader].value)
    assert.same(s.q:output(reader.id), table.move(reader, 1, #reader, 1, {}))
    retried = retried + (reader.task.attempt > 1 and 1 or 0)
  end
  assert.is_true(retried > 0)
end)
