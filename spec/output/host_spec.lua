local eventually = require "spec.support.eventually"
local moonq = require "moonq"
local scene = require "spec.support.scene"

local s
before_each(function()
  s = scene.new()
end)

-- "1:a 2:b": each row's attempt and value. It checks that `seq` counts from 1.
local function output(id)
  local items = {}
  for i, row in ipairs(s.q:output(id)) do
    assert.equal(i, row.seq)
    items[i] = ("%d:%s"):format(row.attempt, row.value)
  end
  return table.concat(items, " ")
end

local function await_output(id, expected)
  eventually(function()
    return assert.equal(expected, output(id))
  end)
end

-- Has a task's last update record how much output it had by then.
local function count_output_at_the_end()
  s.q:query [[
    create table ended (id uuid, rows bigint);
    create function note_end() returns trigger language plpgsql security definer as $$ begin
      insert into public.ended select new.id, count(*) from moonq._output where task_id = new.id;
      return null;
    end $$;
    create trigger note_end after update on moonq.tasks
    for each row when (new.status = 'done') execute function note_end()]]
end

local KINDS = {
  plain = "return { run = function(task) %s end }",
  cooperative = "return { cooperative = true, run = function(task) %s end }",
  transactional = [[
    return { transactional = true, run = function(task) task.db:query "select 1" %s end }]],
  batch = [[
    return { batch = { size = 3 }, run = function(all) for _, task in ipairs(all) do %s end end }]],
  ["transactional batch"] = [[
    return { batch = { size = 3 }, transactional = true, run = function(all)
      all.db:query "select 1"
      for _, task in ipairs(all) do %s end
    end }]],
  ["cooperative, in a coroutine of its own"] = [[
    return { cooperative = true, run = function(task) coroutine.wrap(function() %s end)() end }]],
}

describe("a host", function()
  it("shows output while its task runs, and has all of it before the outcome", function()
    count_output_at_the_end()
    local handlers, ids = {}, {}
    local body = [[task:emit "first" hold "end" for n = 2, 2500 do task:emit(n) end]]
    for _, source in pairs(KINDS) do
      local name = "feed" .. #ids
      handlers[name], ids[#ids + 1] = source:format(body), s:enqueue(name)
    end
    s:start(handlers, "--concurrency", #ids)
    for _, id in ipairs(ids) do
      await_output(id, "1:first")
    end
    s:open "end"
    assert.equal("done 1: " .. #ids, s:settle())
    assert.equal(#ids, s:value "select count(*) from ended where rows = 2500")
    local misplaced = "select count(*) from moonq._output where seq > 1 and value <> to_jsonb(seq)"
    assert.equal(0, s:value(misplaced))
  end)

  it("gives each task of a batch its own output, and refuses one that has ended", function()
    s:enqueue_series("feed", 3)
    s:drain {
      feed = [[return { batch = { size = 3 }, run = function(all)
        for _, task in ipairs(all) do
          task:emit(task.payload)
          task:complete()
          note("late", tostring(select(2, pcall(task.emit, task, "late"))))
        end
      end }]],
    }
    for _, task in ipairs(s.q:list()) do
      assert.equal("1:" .. task.payload, output(task.id))
    end
    assert.matches("has been given its outcome already", s:notes("late")[1])
  end)

  it("keeps what an attempt emitted before it failed, crashed or rolled back", function()
    local id = s:enqueue("feed", nil, { max_attempts = 3 })
    s:start {
      feed = [[return { transactional = true, backoff = 0, run = function(task)
        task.db:query "select 1"
        task:emit "a"
        task:emit "b"
        if task.attempt == 1 then error "no" elseif task.attempt == 2 then os.exit(3) end
      end }]],
    }
    s:await(id, "done")
    assert.equal("1:a 1:b 2:a 2:b 3:a 3:b", output(id))
  end)

  it("stores output before the step that follows it, and emits nothing in a replay", function()
    local id = s:enqueue("flow")
    s:start {
      flow = [[return { backoff = 0, run = function(task)
        if task.payload.again then return task:emit "restarted" end
        task:step("one", function() task:emit "inside" end)
        task:emit "between"
        task:step("two", function() end)
        note("stored", #task.db:output(task.id))
        task:sleep("rest", 0.01)
        task:emit "rested"
        task:step("flaky", function()
          task:emit "try"
          return nil, "no"
        end, { max_attempts = 2, backoff = 0 })
        task:restart { again = true }
      end }]],
    }
    s:await(id, "done")
    assert.equal(2, s:notes("stored")[1])
    assert.equal("1:inside 1:between 1:rested 1:try 1:try 1:restarted", output(id))
  end)

  it("holds up only the handler and the outcome whose output can't be written", function()
    local flood, brief = s:enqueue("feed", 100000), s:enqueue("feed", 1)
    s:start({
      feed = [[return { cooperative = true, run = function(task)
        note "began" hold "go"
        for n = 1, task.payload do
          task:emit(("x"):rep(1000))
          if task.payload > 2 then note("emitted", n) end
        end
      end }]],
    }, "--concurrency", 3)
    s:await_notes("began", 2)
    local lock =
      s:transaction("select from moonq.tasks where id = any ($1) for update", { flood, brief })
    s:open "go"
    s:await_notes("emitted", 60)
    assert.equal(2, #s.q:output(s:await(s:enqueue("feed", 2), "done").id))
    assert.is_true(#s:notes "emitted" < 70)
    lock:query("select moonq.cancel($1)", flood)
    lock:query "commit"
    s:await(brief, "done")
    assert.same({ 0, 1 }, { #s.q:output(flood), #s.q:output(brief) })
  end)

  it("writes other outcomes while a write of output hangs", function()
    local slow = s:enqueue("feed")
    local lock = s:transaction "lock moonq._output in share mode"
    s:start { feed = [[return function(task) task:emit "a" end]], plain = scene.EMPTY }
    s:await_value(
      true,
      "select count(*) > 0 from pg_locks where not granted and relation = 'moonq._output'::regclass"
    )
    s:await(s:enqueue("plain"), "done")
    assert.equal("running", s.q:get(slow).status)
    lock:query "commit"
    s:await(slow, "done")
    assert.equal("1:a", output(slow))
  end)

  it("fails only the attempt whose output the database refuses", function()
    s.q:query "alter table moonq._output add check (value <> '3')"
    s:enqueue_series("feed", 6)
    s:drain({
      feed = [[return { cooperative = true, max_attempts = 1, run = function(task)
        task:emit(task.payload)
      end }]],
    }, "--concurrency", 6)
    assert.equal("done 1: 5, error 1: 1", s:tally())
    assert.matches("^its output could not be recorded: ", s:failures()[1].message)
  end)

  it("takes any JSON value of up to 64 kB, and raises at any other", function()
    local id = s:enqueue("feed")
    s:drain {
      feed = [[return function(task)
        for _, value in ipairs { false, moonq.null, { a = { 1.5 } }, ("é"):rep(32767) } do
          task:emit(value)
        end
        for _, value in ipairs { ("x"):rep(65535), "\0", "\xff", print } do
          note("refused", tostring(select(2, pcall(task.emit, task, value))))
        end
        note("refused", tostring(select(2, pcall(task.emit, task))))
      end]],
    }
    local values, refused = {}, s:notes "refused"
    for i, row in ipairs(s.q:output(id)) do
      values[i] = row.value
    end
    assert.same({ false, moonq.null, { a = { 1.5 } }, ("é"):rep(32767) }, values)
    assert.matches("65537 bytes as JSON, and the limit is 64 kB", refused[1])
    for i = 2, 5 do
      assert.matches("emit", refused[i])
    end
  end)
end)
