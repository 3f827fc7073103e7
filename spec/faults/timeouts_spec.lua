local flow = require "spec.support.flow"
local scene = require "spec.support.scene"

-- With this trigger, 25 rows take longer than the timeout.
local SLOW_TRIGGER = [[
  create function public.dawdle() returns trigger language plpgsql as
    'begin perform pg_sleep(tg_argv[0]::float8); return null; end';
  create trigger dawdle after %s on moonq.tasks for each row when (%s)
  execute function public.dawdle(%s)]]

local s, role, limited

before_each(function()
  s = scene.new()
  role = s.db:create_role()
  s.q:query("select moonq.grant($1, 'worker')", role)
  s.q:query(("alter role %s set statement_timeout = '500ms'"):format(role))
  limited = s:via { url = s.db:url_with { user = role } }
end)

local function slow_down(event, condition, seconds)
  s.db:psql(SLOW_TRIGGER:format(event, condition, seconds or 0.02))
end

local COOPERATIVE = [[return { cooperative = true, run = function() note "began" hold "end" end }]]

describe("under a role's statement_timeout", function()
  it("claims shrink until they fit", function()
    slow_down("update", "new.status = 'running'")
    s:enqueue_series("feed", 40)
    s:open "end"
    limited:start({ feed = COOPERATIVE }, "--concurrency", 40)
    assert.equal("done 1: 40", s:settle())
  end)

  it("batches of outcomes shrink until they fit", function()
    slow_down("update", "new.status = 'done'")
    s:enqueue_series("feed", 40)
    limited:start({ feed = COOPERATIVE }, "--concurrency", 40)
    s:await_notes("began", 40)
    s:open "end"
    assert.equal("done 1: 40", s:settle())
  end)

  it("rescuing, expiring, releasing and pruning each do what fits", function()
    s:enqueue_series("lost", 30)
    s.q:claim_many { types = { "lost" }, count = 30 }
    s.q:query [[
      update moonq._workers set expires_at = now() - interval '1 s', lease = '0';
      insert into moonq.tasks (type, expires_at) select 'late', now() from generate_series(1, 30);
      insert into moonq.tasks (type, status, finished_at)
      select 'old', 'done', now() - interval '1 year' from generate_series(1, 30)]]
    local first = s:enqueue "first"
    for _ = 1, 30 do
      s:enqueue("next", {}, { after = { first } })
    end
    s.q:query("update moonq.tasks set status = 'done' where id = $1", first)
    slow_down("update of status or delete", "true")
    local worker = limited:start { feed = scene.EMPTY }
    s:await_value(0, "select count(*) from moonq.tasks where status in ('running', 'waiting')")
    s:await_value(30, "select count(*) from moonq.tasks where status = 'error'")
    s:await_value(0, "select count(*) from moonq.tasks where type = 'old'")
    assert.not_matches("database_trouble", worker.stderr)
  end)

  it("a chore that can never fit is named, and the later ones are done", function()
    s.q:query [[
      insert into moonq.tasks (type, expires_at) values ('late', now());
      insert into moonq.tasks (type, status, finished_at)
      values ('old', 'done', now() - interval '1 year')]]
    slow_down("update", "new.type = 'late'", 60)
    limited:start({ feed = scene.EMPTY }):wait_for "expiring failed: [^\n]*statement timeout"
    assert.equal(0, flow.count(s.q, "moonq.tasks where type = 'old'"))
  end)
end)

describe("under a role's transaction_timeout", function()
  it("chores and batches of outcomes shrink until they fit", function()
    if not s:value "select current_setting('transaction_timeout', true)" then
      return pending "PostgreSQL has it from version 17"
    end
    s.q:query(("alter role %s reset statement_timeout"):format(role))
    s.q:query(("alter role %s set transaction_timeout = '500ms'"):format(role))
    s.q:query [[
      insert into moonq.tasks (type, expires_at) select 'late', now() from generate_series(1, 30)]]
    slow_down("update", "new.status in ('done', 'error')")
    s:enqueue_series("feed", 30)
    limited:start({ feed = COOPERATIVE }, "--concurrency", 30)
    s:await_notes("began", 30)
    s:open "end"
    assert.equal("done 1: 30, error 0: 30", s:settle())
  end)
end)
