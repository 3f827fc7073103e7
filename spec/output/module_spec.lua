local flow = require "spec.support.flow"
local host = require "spec.support.host"
local moonq = require "moonq"
local proxy = require "spec.support.proxy"
local testing = require "moonq.testing"

local q, db, reader

before_each(function()
  q, db = flow.start()
  reader = flow.connect(db)
end)

local function values(id, connection)
  local list = {}
  for i, row in ipairs((connection or reader):output(id)) do
    assert.equal(i, row.seq)
    list[i] = row.value
  end
  return list
end

local function series(count)
  local list = {}
  for n = 1, count do
    list[n] = n
  end
  return list
end

local function emit_series(task, count)
  for n = 1, count do
    task:emit(n)
  end
end

describe("under q:work", function()
  it("a tight loop shares its commits, and all of it is stored before the outcome", function()
    local function loop(task)
      task.db:query("select 1")
      emit_series(task, 3000)
    end
    local function each(batch)
      for _, task in ipairs(batch) do
        loop(task)
      end
    end
    local handlers = {
      plain = loop,
      transactional = { transactional = true, run = loop },
      batch = { batch = { size = 2 }, run = each },
      both = { batch = { size = 2 }, transactional = true, run = each },
    }
    for _, name in ipairs { "plain", "transactional", "batch", "batch", "both", "both" } do
      q:enqueue(name)
    end
    q:work(handlers, { drain = true })
    for _, task in ipairs(q:list()) do
      assert.same({ "done", series(3000) }, { task.status, values(task.id) })
    end
    assert.is_true(flow.value(q, "select count(distinct emitted_at) from moonq._output") < 9000)
  end)

  it("the end of a burst is written while the handler waits", function()
    local id = q:enqueue("feed")
    q:work({
      feed = function(task)
        emit_series(task, 500)
        for _ = 1, 1000 do
          moonq.sleep(0.01)
          if #values(id) == 500 then
            return "seen"
          end
        end
      end,
    }, { drain = true })
    assert.equal("seen", q:get(id).result)
  end)

  it("a cancelled task's emit raises, and adds nothing", function()
    local id, problem = q:enqueue("feed"), nil
    q:work({
      feed = function(task)
        task:emit("before")
        reader:cancel(id)
        problem = select(2, pcall(emit_series, task, 10000))
      end,
    }, { drain = true })
    assert.same({ "fenced", { "before" } }, { problem.code, values(id) })
  end)

  it("output that the database refuses fails its attempt", function()
    q:query("alter table moonq._output add check (value <> '2')")
    local id = q:enqueue("feed", nil, { max_attempts = 1 })
    q:work({
      feed = function(task)
        emit_series(task, 2)
      end,
    }, { drain = true })
    assert.matches("^its output could not be recorded: ", q:get(id).error)
  end)

  it("a write whose reply is lost is sent again, and adds nothing twice", function()
    local link, id = proxy.start(db), q:enqueue("feed")
    local worker = host.connect(link)
    worker:work({
      feed = function(task)
        link:lose_reply("moonq%._emit")
        emit_series(task, 3)
        link:wait_for_lost_reply()
      end,
    }, { drain = true })
    assert.same({ "done", series(3) }, { q:get(id).status, values(id) })
  end)
end)

describe("a claimed task's output", function()
  it("survives the rollback of the transaction that was to complete it", function()
    local id = q:enqueue("feed")
    local task = q:claim { types = "feed" }
    q:transaction(function()
      emit_series(task, 3)
      task:complete()
      assert.same(series(3), values(id, q))
      return nil, "undone"
    end)
    task:emit(4)
    task:complete()
    assert.same(series(4), values(id))
    assert.equal("fenced", select(2, pcall(task.emit, task, 5)).code)
  end)
end)

it("moonq.testing keeps a workflow's output, and its replays add none", function()
  local sandbox = testing.database()
  local id = sandbox:enqueue("flow")
  local function workflow(task)
    task:emit(1)
    task:sleep("rest", "1h")
    task:emit(2)
  end
  testing.drain { flow = workflow }
  assert.same({ 1 }, values(id, sandbox))
  testing.advance("1h")
  testing.drain { flow = workflow }
  assert.same({ 1, 2 }, values(id, sandbox))
end)
