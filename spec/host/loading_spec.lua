local database = require "spec.support.database"
local host = require "spec.support.host"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"

describe("a host that can't start", function()
  local db
  setup(function()
    db = database.create()
    db:psql "select moonq.enqueue('good')"
  end)

  local BROKEN = {
    { "a syntax error", "\n\nreturn function(", "feed.lua:3:" },
    { "an error while loading", "\nerror 'no bamboo'", "feed.lua:2: no bamboo" },
    { "no handler in the file", "local _", "feed.lua: a handler must return a function" },
    { "a misspelt option", "return { timout = 1, run = print }", 'did you mean "timeout"' },
    { "a bad cron", "return { cron = '0 25 * * *', run = print }", "feed.lua.*hour" },
    { "a misspelt cron", "return {\ncron = { evry = 5 }, run = print }", "feed.lua:2: cron" },
    { "a command that is not there", "return { command = { 'no-such' } }", "feed.lua.*no%-such" },
    { "an exit while loading", "\nos.exit(0)", "exited with status 0.*feed.lua:2" },
  }
  for _, case in ipairs(BROKEN) do
    it("says where and why, and claims nothing: " .. case[1], function()
      local worker = host.spawn(db, { feed = case[2], good = scene.EMPTY })
      assert.equal(1, worker:wait())
      assert.matches(case[3], worker.stderr)
      assert.equal("pending|0", db:psql "select status, attempt from moonq.tasks")
    end)
  end

  it("says what to do about no handlers, no schema and no database", function()
    for expected, worker in pairs {
      ["has no handlers"] = host.spawn(db, {}),
      ["run `moonq migrate`"] = host.spawn(
        database.create { empty = true },
        { good = scene.EMPTY }
      ),
      ["Check %-%-database"] = host.spawn({ url = db.url .. "_not" }, { good = scene.EMPTY }),
    } do
      assert.equal(1, worker:wait())
      assert.matches(expected, worker.stderr)
    end
  end)

  it("obeys SIGTERM while a handler hangs in loading", function()
    local s = scene.new(db)
    local worker = s:spawn { feed = [[note "loading" while true do end]] }
    local inspector = s:await_notes("loading")[1]
    worker:signal "TERM"
    assert.equal(0, worker:wait())
    s:await_death(inspector)
  end)
end)

describe("SIGHUP", function()
  local s, worker

  local function version(number)
    return ([[return function(task)
      if task.payload == "held" then note "began" hold "end" end
      return %d
    end]]):format(number)
  end

  local function save(name, source)
    scratch.write(("%s/%s.lua"):format(worker.directory, name), s:source(source))
  end

  before_each(function()
    s = scene.new()
    worker = s:start({ feed = version(1) }, "--poll", "60s")
  end)

  it("loads new code and new types, while running tasks finish on the old", function()
    local held, added = s:enqueue("feed", "held"), s:enqueue "wash"
    s:await_notes "began"
    save("feed", version(2))
    save("wash", version(3))
    worker:signal "HUP"
    worker:wait_for "reloaded"
    assert.equal(2, s:await(s:enqueue "feed", "done").result)
    assert.equal(3, s:await(added, "done").result)
    s:open "end"
    assert.equal(1, s:await(held, "done").result)
    assert.equal("done 1: 3", s:tally())
    s:await_death(s:notes("began")[1])
  end)

  it("reports a broken file, and the old code serves on, in new runners too", function()
    s:enqueue("feed", "held")
    s:await_notes "began"
    for problem, source in pairs {
      ["feed.lua:1"] = "return function(",
      ["hour"] = "return { cron = '0 25 * * *', run = print }",
      ["status 9"] = "os.exit(9)",
    } do
      save("feed", source)
      worker:signal "HUP"
      worker:wait_for("reload_failed[^\n]*" .. problem)
      assert.equal(1, s:await(s:enqueue "feed", "done").result)
    end
  end)

  it("loads _moonq.lua and its libraries anew, and only then sees changes to them", function()
    local function save_library(word)
      scratch.write(worker.directory .. "/_vendor/mark.lua", ("return %q"):format(word))
    end
    save(
      "_moonq",
      [[return { lib = "_vendor", around = function(_, run)
      return run() .. require "mark"
    end }]]
    )
    save_library "a"
    worker:signal "HUP"
    worker:wait_for "reloaded"
    save_library "b"
    assert.equal("1a", s:await(s:enqueue "feed", "done").result)
    worker:signal "HUP"
    worker:wait_for "reloaded.-reloaded"
    assert.equal("1b", s:await(s:enqueue "feed", "done").result)
    save("_moonq", "return { around = 7 }")
    worker:signal "HUP"
    worker:wait_for "reload_failed[^\n]*_moonq.lua: around must be a function"
    assert.equal("1b", s:await(s:enqueue "feed", "done").result)
  end)

  it("drops and repeats no task of a backlog", function()
    s:enqueue_series("count", 10000)
    for round = 1, 4 do
      save("count", ([[return function() note "ran" return %d end]]):format(round))
      worker:signal "HUP"
      worker:wait_for(("reloaded.-"):rep(round - 1) .. "reloaded")
    end
    assert.equal("done 1: 10000", s:settle(60))
    assert.equal(10000, #s:notes "ran")
  end)
end)
