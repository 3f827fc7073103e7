-- What a worker gathers and what it sends at once, on a clock that moves only when it is told to.
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local COMPILE = [[
  cc -shared -fPIC -D_GNU_SOURCE -Dclock_gettime=spec_clock -Icore -I$(pg_config --includedir) \
    $(pkg-config --cflags lua5.4) spec/protocol/pacing.c core/base/*.c core/pg/*.c \
    core/queue/{claim,cursors,gathering,outcome,recorder,task,wakeups,watched}.c \
    -lpq -lssl -lm -o $0]]

local TRUE = "\1"
local WATCHED_7 = "watched 00000000-0000-0000-0000-000000000007"

local worker, now

local function pass(milliseconds)
  now = now + milliseconds / 1000
  worker.set_time(now)
end

local function array_of(number)
  return (">i4i4i4i4i4i4i4"):pack(1, 0, 23, 1, 1, 4, number)
end

setup(function()
  local library = scratch() .. "/pacing.so"
  process.output { "bash", "-c", COMPILE, library }
  worker = assert(package.loadlib(library, "luaopen_pacing"))()
end)

before_each(function()
  now = 1000
  pass(0)
  worker.reset()
end)

-- Its buffers would otherwise outlive the library that points to them, and count as leaks.
teardown(function()
  worker.reset()
end)

describe("the claimer", function()
  before_each(function()
    worker.claim(100)
    worker.reply { reply = (">i4i4s4"):pack(4, 0, "a cursor") }
    assert.same({ 100, "a cursor" }, { worker.claim(100) })
  end)

  it("keeps its cursor after a timeout, and asks for half as many", function()
    worker.fail "57014"
    assert.same({ 50, "a cursor" }, { worker.claim(100) })
  end)

  it("forgets its cursor after any other error", function()
    worker.fail "57P01"
    assert.same({ 100, "" }, { worker.claim(100) })
  end)
end)

describe("the recorder", function()
  local function write(reply)
    local count = worker.write()
    if count > 0 then
      worker.reply(reply or {})
    end
    return count
  end

  local function finish(task, reply)
    worker.finish(task or {})
    return write(reply)
  end

  -- Leaves one plain success waiting.
  local function put_under_load()
    for _ = 1, 10 do
      if finish() == 0 then
        return
      end
    end
    error "it gathers nothing"
  end

  it("writes the first few successes after a quiet moment at once", function()
    for _ = 1, 2 do
      assert.same({ 1, 1, 1, 1, 0 }, { finish(), finish(), finish(), finish(), finish() })
      worker.finish {}
      pass(51)
      assert.equal(2, write())
      pass(1000)
    end
  end)

  for _, rate in ipairs { 100, 1000 } do
    it(("writes %d successes a second in 20 commits"):format(rate), function()
      local writes, written = 0, 0
      for _ = 1, 10 * rate do
        pass(1000 / rate)
        local count = finish()
        writes, written = writes + math.min(count, 1), written + count
      end
      assert.near(200, writes, 10)
      assert.near(10 * rate, written, rate / 20)
    end)
  end

  for _, kind in ipairs { "fails", "no_prefetch", "serial_key", "parent_id" } do
    it(("under load, writes the outcome of a task with `%s` at once"):format(kind), function()
      put_under_load()
      assert.equal(2, finish { [kind] = true })
      assert.equal(0, finish())
    end)
  end

  it("under load, writes a watched task at once, and goes on gathering the others", function()
    put_under_load()
    worker.notify(WATCHED_7)
    assert.equal(0, finish { id = 6 })
    assert.equal(3, finish({ id = 7 }, { watched = "\1" }))
    assert.equal(0, finish())
  end)

  it("stops keeping a success back when it gets a watcher", function()
    put_under_load()
    assert.equal(0, finish { id = 7 })
    worker.notify(WATCHED_7)
    assert.equal(2, write())
  end)

  for _, column in ipairs { "watched", "has_dependants" } do
    it(("gathers nothing for a second after an unexpected `%s`"):format(column), function()
      put_under_load()
      pass(51)
      assert.equal(2, finish({}, { [column] = TRUE }))
      for _ = 1, 99 do
        pass(10)
        assert.equal(1, finish())
      end
      pass(20)
      put_under_load()
    end)
  end

  it("expects a child to have a dependant", function()
    put_under_load()
    assert.equal(2, finish({ parent_id = true }, { has_dependants = TRUE }))
    assert.equal(0, finish())
  end)

  it("seldom delays a client that polls for each task before it enqueues the next", function()
    local delayed = 0
    for _ = 1, 2000 do
      pass(2)
      if finish() == 0 then
        delayed = delayed + 1
        pass(51)
        assert.equal(1, write())
      end
    end
    assert.is_true(delayed < 20, delayed)
  end)
end)

describe("a worker's wake-ups", function()
  local LEAD = -5
  local claimed, claimed_at

  -- Answers the statement that is due, as a server does where nobody else leads. Returns what that
  -- was for, and whether a leader that steps down says that tasks are a crowd.
  local function advance(readiness, reply)
    readiness = readiness or { is_idle = true }
    readiness.claimed, readiness.claimed_at = claimed, claimed_at
    local sql, last = worker.advance(readiness)
    if not sql then
      return nil
    elseif sql:find "_disarm" then
      worker.reply {}
      return "disarm", last
    end
    worker.reply(reply or { locks = array_of(LEAD), polls = last and TRUE or nil })
    return last and "poll" or "arm"
  end

  local function expect(state, claims)
    assert.same({ state, claims, state == "polling" }, { worker.look() })
  end

  local function poll(tasks)
    pass(11)
    claimed, claimed_at = claimed + tasks, now
    return advance()
  end

  local function lead()
    assert.equal("arm", advance())
    expect("leading", true)
  end

  local function start_polling()
    lead()
    for _ = 1, 30 do
      worker.notify "0 0"
    end
    assert.equal("poll", advance())
    expect("polling", true)
  end

  before_each(function()
    claimed, claimed_at = 0, 0
  end)

  local function overlap()
    lead()
    for _ = 1, 10 do
      pass(1)
      worker.notify "0 0"
    end
    expect("leading", true)
  end

  it("claim at once for each task of a chain, at 200 a second", function()
    lead()
    for _ = 1, 1000 do
      pass(3)
      worker.notify "0 0"
      expect("leading", true)
      pass(2)
      claimed, claimed_at = claimed + 1, now
      assert.is_nil(advance())
    end
  end)

  it("space claims out while notifications overlap, and not after a quiet moment", function()
    overlap()
    worker.notify "0 0"
    expect("leading", "soon")
    pass(1000)
    worker.notify "0 0"
    expect("leading", true)
  end)

  for _, payload in ipairs { "awaited", WATCHED_7 } do
    it(("don't space out a claim before or after `%s`"):format(payload:match "%a+"), function()
      overlap()
      worker.notify(payload)
      expect("leading", true)
      worker.notify "0 0"
      expect("leading", true)
      worker.notify "0 0"
      expect("leading", "soon")
    end)
  end

  it("poll through a steady crowd without a statement, and arm again when it ends", function()
    start_polling()
    for _ = 1, 1000 do
      assert.is_nil(poll(5))
    end
    assert.equal("arm", poll(0) or poll(0) or poll(0))
    expect("leading", true)
  end)

  it("stop polling for a chain of tasks, which comes one at a time", function()
    start_polling()
    local polls = 1
    while not poll(1) and polls < 100 do
      polls = polls + 1
    end
    assert.equal(10, polls)
  end)

  it("go on polling while a claim is slow to answer", function()
    start_polling()
    pass(500)
    assert.is_nil(advance())
  end)

  it("while polling, claim at once for what somebody waits for, and for nothing else", function()
    start_polling()
    worker.notify "0 0"
    expect("polling", false)
    for _, payload in ipairs { "awaited", WATCHED_7 } do
      worker.notify(payload)
      expect("polling", true)
    end
  end)

  it("poll when a crowd of producers keeps the flags from being raised", function()
    advance(nil, { locks = array_of(LEAD), lacking = array_of(10), is_kept_out = TRUE })
    expect("raising", true)
    assert.equal("poll", poll(30))
  end)

  it("tell the next leader of the crowd when they step down", function()
    start_polling()
    assert.is_nil(poll(5) or poll(5) or advance { is_idle = false })
    pass(6)
    assert.same({ "disarm", true }, { advance { is_idle = false } })
    expect("unarmed", false)
  end)

  it("follow without claiming, and take over the polling of a leader that steps down", function()
    advance(nil, { lacking = array_of(LEAD) })
    for _, payload in ipairs { "0 0", "awaited", "vacancy 10" } do
      worker.notify(payload)
      assert.is_nil(advance())
      expect("following", false)
    end
    worker.notify "crowded"
    worker.notify("vacancy 12 " .. LEAD)
    assert.equal("poll", advance())
  end)

  it("look for tasks again after a flag that they rely on was down", function()
    local reply = { locks = array_of(LEAD), lacking = array_of(10) }
    advance(nil, reply)
    expect("leading", true)
    worker.notify "vacancy 10"
    expect("raising", false)
    assert.equal("arm", advance(nil, reply))
    expect("leading", true)
  end)
end)
