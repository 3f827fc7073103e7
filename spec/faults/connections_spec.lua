local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local pgbouncer = require "spec.support.pgbouncer"
local process = require "spec.support.process"
local scene = require "spec.support.scene"

-- Between them they use every kind of statement that a host sends.
local HANDLERS = {
  plain = [[return { backoff = 0.05, run = function(task)
    task:progress(0.5)
    return assert(task.attempt > 1, "not yet")
  end }]],
  writes = [[return { transactional = true, run = function(task)
    task.db:query "insert into public.meals default values"
    task:progress(0.5)
    while task.db:get(task.id).progress == 0 do moonq.sleep(0.01) end
  end }]],
  steps = [[return { cooperative = true, run = function(task)
    task:step("first", function() note "stepped" end)
    task:sleep("nap", 0.05)
    return task.scheduled_at
  end }]],
}

local function works(s, target, ...)
  s.db:psql "create table public.meals ()"
  s:enqueue_series("plain", 5)
  s:enqueue_series("writes", 2)
  local id = s:enqueue("steps", {}, { run_at = "2020-02-03T04:05:06Z" })
  local worker = s:via(target):start(HANDLERS, "--poll", "0.1s", ...)
  assert.equal("done 1: 3, done 2: 5", s:settle())
  assert.equal(2, s:value "select count(*) from public.meals")
  assert.equal(1, #s:notes "stepped")
  assert.matches("^2020%-02%-03T04:05:06", s.q:get(id).result)
  assert.not_matches("database_trouble", worker.stderr)
  return worker
end

describe("behind PgBouncer in transaction mode", function()
  it("everything works by polling, and the host says how to be woken", function()
    local s = scene.new()
    local worker = works(s, pgbouncer.start(s.db, { default_pool_size = 4 }))
    worker:wait_for "give %-%-listen%-database"
    s:await_value(false, "select listening from moonq._workers")
  end)

  it("a running task is cancelled without any notification", function()
    local s = scene.new()
    local id = s:enqueue "feed"
    s:via(pgbouncer.start(s.db)):start({ feed = scene.HELD }, "--lease", "1h")
    local runner = s:await_notes("began")[1]
    s.q:cancel(id)
    s:await_death(runner)
  end)

  it("--listen-database restores wake-ups", function()
    local s = scene.new()
    local flags = { "--poll", "60s", "--listen-database", s.db.url }
    s:via(pgbouncer.start(s.db)):start({ feed = scene.EMPTY }, table.unpack(flags))
    s:await_idle(1)
    s:await(s:enqueue "feed", "done")
  end)
end)

describe("a host", function()
  it("works over verified TLS with SCRAM, and logs no password, right or wrong", function()
    local server = cluster.start { tls = true }
    local s = scene.new(database.create { cluster = server })
    local verified = "?sslmode=verify-full&channel_binding=require&sslrootcert="
      .. server.certificate
    local worker = works(s, { url = s.db.url .. verified })
    server:restart "fast"
    worker:wait_for "database_trouble"
    s:await(s:enqueue "plain", "done")
    assert.not_matches(server.password, worker.stderr)

    local refused = s:via({ url = s.db:url_with { password = "palatschinke" } }):spawn(HANDLERS)
    assert.equal(1, refused:wait())
    assert.matches("password authentication failed", refused.stderr)
    assert.not_matches("palatschinke", refused.stderr)
  end)

  it("works with only the worker's grant", function()
    local s = scene.new()
    local role = s.db:create_role()
    s.q:query("select moonq.grant($1, 'worker')", role)
    s.q:query("alter default privileges grant insert on tables to " .. role)
    works(s, { url = s.db:url_with { user = role } })
  end)

  it("works whatever the session's time zone, DateStyle, search_path and isolation", function()
    local s = scene.new()
    for _, setting in ipairs {
      "timezone = 'Pacific/Chatham'",
      "datestyle = 'German, DMY'",
      "search_path = ''",
      "default_transaction_isolation = serializable",
    } do
      s.db:psql(("alter database %s set %s"):format(s.db.name, setting))
    end
    works(s, s.db)
  end)

  for _, offset in ipairs { "+10m", "-10m" } do
    it(("goes by the database's clock when its own is %s off"):format(offset), function()
      local s = scene.new()
      local env = {
        LD_PRELOAD = process.output { "faketime", "-m", "now", "printenv", "LD_PRELOAD" },
        FAKETIME = offset,
        FAKETIME_DONT_FAKE_MONOTONIC = "1",
        ASAN_OPTIONS = (os.getenv "ASAN_OPTIONS" or "") .. ":verify_asan_link_order=0",
      }
      s:enqueue("clock", {}, { delay = "5m" })
      s:start({ clock = "return function() return os.time() end" }, "--poll", "60s", { env = env })
      local id = s:enqueue("clock", {}, { delay = 0.3 })
      assert.near(os.time() + tonumber(offset:sub(1, -2)) * 60, s:await(id, "done").result, 60)
      assert.equal("done 1: 1, pending 0: 1", s:tally())
      assert.is_true(
        s:value [[
        select started_at >= run_at and finished_at <= now() from moonq.tasks where attempt = 1]]
      )
    end)
  end
end)
