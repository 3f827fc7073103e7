-- A replay is invisible: in the log, in the progress, and in the memory that it needs.
local sandbox = require "spec.support.sandbox"
local scene = require "spec.support.scene"
local testing = require "moonq.testing"

local function nothing() end

describe("a replay in a host", function()
  it("repeats no log line, and takes back no progress", function()
    local s = scene.new()
    s.q:query [[
      create table shown (n serial primary key, progress float8);
      create function note() returns trigger language plpgsql
        as 'begin insert into public.shown (progress) values (new.progress); return null; end';
      create trigger note after update on moonq.tasks
        for each row when (new.type = 'flow' and new.progress <> old.progress)
        execute function note()]]
    s:enqueue("flow")
    local worker = s:start {
      flow = [[return function(task)
        task:log("said: begun", 0)
        task:progress(0)
        moonq.sleep(0.15) -- long enough for progress to be written
        for turn = 1, 4 do
          task:step("think " .. turn, function() task:log("said: thinking", turn) end)
          task:log("said: thought", turn)
          task:progress(turn / 5)
          task:await(task:spawn("tool " .. turn, "tool"))
        end
      end]],
      -- It ends only once its parent is suspended, so that every turn ends in a replay.
      tool = [[return function(task)
        while task.db:get(task.parent_id).status ~= "waiting" do moonq.sleep(0.01) end
      end]],
    }
    s:settle()
    worker:signal("TERM")
    worker:wait()
    local said = {}
    for line in worker.stderr:gmatch("said: (%a+ %d)") do
      table.insert(said, line)
    end
    assert.equal(
      "begun 0, thinking 1, thought 1, thinking 2, thought 2, thinking 3, thought 3,"
        .. " thinking 4, thought 4",
      table.concat(said, ", ")
    )
    local shown = s:value("select array(select progress from shown order by n)")
    assert.same({ 0.2, 0.4, 0.6, 0.8, 1 }, shown)
  end)

  it("fits in the memory that the first run had", function()
    local s = scene.new()
    local id = s:enqueue("flow")
    s:start {
      flow = [[return { memory = "16MB", max_attempts = 1, run = function(task)
        local total = 0
        for i = 1, 100 do
          total = total + #task:step("page " .. i, function() return ("x"):rep(200000) end)
        end
        task:sleep("pause", 0.01)
        return total
      end }]],
    }
    assert.equal("done 1: 1", s:settle())
    assert.equal(20000000, s.q:get(id).result)
  end)
end)

describe("a replay", function()
  local q

  setup(function()
    q = sandbox.database { flow = nothing }
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
  end)

  local function resume(id, run)
    q:signal(id, "go")
    testing.drain { flow = run }
    return q:get(id)
  end

  local function start(run)
    local id = q:enqueue("flow", {}, { max_attempts = 1 })
    testing.drain { flow = run }
    return id
  end

  it("is heard inside a step that new code has added, and once it has caught up", function()
    local function version(is_new)
      return function(task)
        task:step("first", nothing)
        task:log("old")
        if is_new and not task:patched("mid") then
          task:log("still old")
          task:step("added", function()
            task:log("added")
          end)
        end
        task:step("second", nothing)
        task:log("old again")
        task:wait_signal("go")
        task:log("new")
        error("show the log")
      end
    end
    resume(start(version(false)), version(true))
    assert.equal("added\nnew", q:query("select log from moonq.failures")[1].log)
  end)

  it("is heard although the wait that it was in is no longer in the code", function()
    local id = start(function(task)
      task:wait_signal("go")
    end)
    resume(id, function(task)
      task:step("instead", nothing)
      task:log("new")
      error("show the log")
    end)
    assert.equal("new", q:query("select log from moonq.failures")[1].log)
  end)

  it("finds every step of a history of many pages, in whatever order it meets them", function()
    local calls = 0
    local function version(first, last, by)
      return function(task)
        for i = first, last, by do
          local value = task:step("step " .. i, function()
            calls = calls + 1
            return i .. (" "):rep(20000)
          end)
          assert(tonumber(value:match("%d+")) == i)
        end
        return task:wait_signal("go")
      end
    end
    assert.equal("done", resume(start(version(1, 50, 1)), version(50, 1, -1)).status)
    assert.equal(50, calls)
  end)
end)
