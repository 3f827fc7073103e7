local cli = require "spec.support.cli"
local database = require "spec.support.database"
local host = require "spec.support.host"
local json = require "moonq.json"

local NO_TASK = "00000000-0000-0000-0000-000000000000"

describe("the commands that look", function()
  local db, moonq, q
  before_each(function()
    db = database.create()
    moonq, q = cli.on(db), host.connect(db)
  end)

  it("count tasks in aligned columns, with pauses, unserved types and workers", function()
    q:enqueue_many { { type = "feed" }, { type = "feed" }, { type = "fax", queue = "郵便" } }
    q:query("update moonq.tasks set run_at = now() + interval '1 day' where type = 'fax'")
    q:claim_many { types = { "feed" }, count = 2 }
    q:pause("郵便")
    q:pause("empty")
    local counts, paused, workers = moonq.ok("status"):match("^(.-)\n\n(.-)\n\n(.*)$")
    assert.equal(
      "QUEUE    TYPE  PENDING  WAITING  RUNNING  DONE  ERROR  CANCELLED  NOTE\n"
        .. "default  feed        0        0        2     0      0          0\n"
        .. "郵便     fax         1        0        0     0      0          0"
        .. "  paused, nobody serves it",
      counts
    )
    assert.equal("Paused queues: empty, 郵便", paused)
    assert.matches("^WORKER .*\n%S+ +2 .* ago +all +module +feed$", workers)
    local status = moonq.json("status")
    assert.same(
      { 2, false, 2 },
      { status.stats[1].running, status.stats[2].served, status.workers[1].running }
    )
  end)

  it("give the median and 95th percentile of the last hour's run times", function()
    q:query [[
      insert into moonq.tasks (type, status, started_at, finished_at)
      select 'feed', 'done', at - make_interval(secs => seconds + 0.5), at
      from (
        select now(), generate_series(0, 100) union all select now() - interval '2 hours', 9000
      ) t (at, seconds)]]
    assert.matches("MEDIAN RUN +P95 RUN\n.* 50s +1m35s\n", moonq.ok("status"))
    assert.near(95.5, moonq.json("status").stats[1].p95_run_time, 0.01)
  end)

  it("list by filter, newest first, and say how to get the next page", function()
    local ids = q:enqueue_many { { type = "a" }, { type = "b" }, { type = "a", delay = "49h" } }
    local page = moonq.run("list", "--type", "a", "--limit", 1)
    assert.matches("\n%S+  a +default +pending +0 +%S+ ago +starts in 2d", page.stdout)
    assert.matches("--before " .. ids[3], page.stderr, 1, true)
    local rest = moonq.json("list", "--type", "a", "--before", ids[3])
    assert.same({ 1, ids[1] }, { #rest, rest[1].id })
    assert.equal("", moonq.ok("list", "--status", "done"))
  end)

  it("show each attempt with its traceback and log, the steps and the children", function()
    local id = q:enqueue("flow", { n = 1 }, { max_attempts = 2 })
    local function run(task)
      task:step("count", function()
        return { 42 }
      end)
      task:spawn("child", "leaf")
      task:log("try", task.attempt)
      error("out of bamboo")
    end
    q:work({ flow = { backoff = 0, run = run } }, { drain = true })
    local shown = moonq.ok("show", id)
    assert.matches('\nstatus +error\nattempt +2 of 2\n.*\npayload +{"n": 1}\n', shown)
    assert.matches(
      "Attempt 1 failed.*bamboo\ntraceback .*looking_spec.*\nlog +try 1\n\nAttempt 2",
      shown
    )
    assert.matches("\nSteps\n.*\ncount +step +finished .* %[42%]\n.*\nChildren\n.* leaf ", shown)
    local task = moonq.json("show", id)
    assert.same(
      { 2, { 42 }, "leaf" },
      { #task.failures, task.steps[1].value, task.children[1].type }
    )
    moonq.fails(1, "there is no task", "show", NO_TASK)
  end)

  it("are not stopped by a payload that Lua cannot hold", function()
    local id = db:psql("select moonq.enqueue('a', '[123456789012345678901234567890]')")
    assert.matches("[123456789012345678901234567890]", moonq.ok("show", id), 1, true)
    db:psql("select moonq.schedule('huge', '@daily', 'a', '[1e400]')")
    assert.equal("huge", moonq.json("cron", "list")[1].name)
  end)

  it("let no control character through, and lose none in JSON", function()
    local text = "a\27[2J\r\a\127\u{9b}\u{202e}z"
    local id = q:enqueue(text, { [text] = text }, { queue = text, serial_key = text })
    q:claim({ types = { text } }):fail(text)
    q:pause(text)
    q:schedule(text, "@daily", text)
    q:set_limit { queue = text, concurrency = 1, limit_key = text }
    q:enqueue(text)
    for _, words in ipairs {
      { "status" },
      { "list" },
      { "list", "--json" },
      { "show", id },
      { "watch", id },
      { "doctor" },
      { "watch", id, "--json" },
      { "cron", "list" },
      { "limit" },
      { "resume", text },
      { text },
    } do
      local done = moonq.run(table.unpack(words))
      local output = done.stdout .. done.stderr
      assert.matches("a\\u001b[2J", output, 1, true)
      for _, raw in ipairs { "[\0-\9\11-\31\127]", "\u{9b}", "\u{202e}" } do
        assert.not_matches(raw, output)
      end
    end
    assert.same({ [text] = text }, moonq.json("show", id).payload)
  end)

  it("use colour on a terminal, unless NO_COLOR is set, and fit its width", function()
    q:enqueue("a")
    q:claim({ types = { "a" } }):fail(("long "):rep(50))
    local colour, plain =
      moonq.on_terminal("list"), moonq.on_terminal("list", { env = { NO_COLOR = "1" } })
    assert.same({ 0, 0 }, { colour:wait(), plain:wait() })
    assert.matches("\27[31merror\27[0m", colour.stdout, 1, true)
    assert.not_matches("\27", plain.stdout)
    assert.equal(100, utf8.len(plain.stdout:match("\n([^\r]*…)")))
  end)

  it(
    "watch with a bar on a terminal, and with lines elsewhere, through a lost connection",
    function()
      local id = q:enqueue("a")
      local task = q:claim { types = { "a" } }
      task:progress(0.5, "half way")
      local lines, bar =
        moonq.spawn("watch", id), moonq.on_terminal("watch", id, { env = { NO_COLOR = "1" } })
      local stream = moonq.spawn("watch", id, "--json")
      lines:wait_for("half way")
      stream:wait_for("half way")
      bar:wait_for("\r" .. ("█"):rep(12) .. ("░"):rep(12) .. "  running +50%%  half way")
      db:psql([[
      select pg_terminate_backend(pid) from pg_stat_activity
      where datname = current_database() and pid <> pg_backend_pid()]])
      db:psql("update moonq.tasks set status = 'done', result = '[1]', user_message = null")
      assert.same({ 0, 0, 0 }, { lines:wait(), bar:wait(), stream:wait() })
      assert.equal("running    50%  half way\ndone      100%\n[1]\n", lines.stdout)
      assert.same({ 1 }, json.decode(stream.stdout:match("([^\n]+)\n$")).result)
    end
  )

  it("watch as a producer, and fail for a task that is cancelled or missing", function()
    local id, role = q:enqueue("a"), db:create_role()
    q:query("select moonq.grant($1, 'producer')", role)
    q:cancel(id)
    moonq.fails(1, "was cancelled", "watch", id, "--database", db:url_with { user = role })
    moonq.fails(1, "there is no task", "watch", NO_TASK)
  end)
end)
