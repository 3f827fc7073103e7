-- The two short ways of a claim, when the task "b" can't simply start between "a" and "c".
local claimer = require "spec.support.claimer"
local database = require "spec.support.database"
local flow = require "spec.support.flow"
local shift = require "spec.support.shift"

local db, q, w

before_each(function()
  db = database.create()
  q, w = claimer.connect(db), claimer.new(db)
end)

local B = [[payload = '"b"']]
local OVER_4_MB =
  "(select to_jsonb('b' || string_agg(md5(i::text), '')) from generate_series(1, 140000) i)"

local function change_b(assignment)
  q:query(("update moonq.tasks set %s where %s"):format(assignment, B))
end

-- Their attempts show that a start which had to be undone has cost nothing.
local function expect_starts(names)
  assert.same(names, w:drain())
  local running = flow.count(q, "moonq.tasks where status = 'running'")
  assert.equal(running, flow.value(q, "select sum(attempt) from moonq.tasks"))
end

local function specify_corners(enqueue)
  it("starts all three in order", function()
    enqueue()
    assert.same({ "a", "b", "c" }, w:claim(3))
  end)

  it("ends a reply with one that fills it", function()
    enqueue { payload = OVER_4_MB }
    local replies = {}
    repeat
      local initials = ""
      for _, payload in ipairs(w:claim(3)) do
        initials = initials .. payload:sub(1, 1)
      end
      table.insert(replies, initials:match(".+"))
    until not w.more
    assert.matches("^a ?b c$", table.concat(replies, " "))
  end)

  it("passes over one that has expired", function()
    enqueue { expires_at = "now() - interval '1 s'" }
    expect_starts { "a", "c" }
  end)

  it("passes over one that was moved later, and starts it then", function()
    enqueue()
    change_b("run_at = now() + '1 hour'")
    expect_starts { "a", "c" }
    shift(q, "61 minutes")
    expect_starts { "b" }
  end)

  it("starts one that was moved later, but is due, in its new place", function()
    enqueue()
    change_b("run_at = now()")
    expect_starts { "a", "c", "b" }
  end)

  it("passes over one that was deleted", function()
    enqueue()
    q:query("delete from moonq.tasks where " .. B)
    expect_starts { "a", "c" }
    assert.equal(0, flow.count(q, "moonq._turns"))
  end)

  it("passes over one that is locked, and starts it once it is free", function()
    enqueue()
    local other = claimer.hold(db, ("select from moonq.tasks where %s for update"):format(B))
    expect_starts { "a", "c" }
    other:query("rollback")
    expect_starts { "b" }
  end)

  for deed, body in pairs { refuses = "raise 'not now'", skips = "return null" } do
    it(("passes over one whose start a trigger %s, until that is dropped"):format(deed), function()
      q:query(([[
        create function veto() returns trigger language plpgsql as $$ begin %s; end $$;
        create trigger veto before update on moonq.tasks for each row
        when (new.status = 'running' and new.%s) execute function veto()]]):format(body, B))
      enqueue()
      expect_starts { "a", "c" }
      assert.equal(1, flow.count(q, "moonq._refusals"))
      q:query("drop trigger veto on moonq.tasks")
      expect_starts { "b" }
    end)
  end
end

describe("a claim of lone tasks", function()
  local function enqueue(columns)
    w:drain()
    claimer.enqueue(q, "a", { queue = "'first'" })
    columns = columns or {}
    columns.payload = columns.payload or [['"b"']]
    claimer.insert(q, 1, columns)
    claimer.enqueue(q, "c", { queue = "'last'" })
  end

  specify_corners(enqueue)

  it("starts them by priority", function()
    enqueue { priority = 1 }
    expect_starts { "b", "a", "c" }
  end)

  it("counts one that is limited", function()
    q:query("select moonq.set_limit(queue => 'default', concurrency => 1)")
    enqueue()
    expect_starts { "a", "b", "c" }
    claimer.enqueue(q, "d")
    claimer.enqueue(q, "e", { queue = "'last'" })
    expect_starts { "e" }
    claimer.complete(q, "b")
    assert.same({ "d" }, w:drain())
  end)

  it("passes over one whose queue is paused, until that is resumed", function()
    enqueue()
    q:query("select moonq.pause('default')")
    expect_starts { "a", "c" }
    q:query("select moonq.resume('default')")
    expect_starts { "b" }
  end)
end)

describe("a claim of one lane", function()
  local function enqueue(columns)
    local function for_b(name, default)
      local value = columns and columns[name]
      return value and ("case n when 2 then %s else %s end"):format(value, default) or default
    end
    claimer.insert(q, 3, {
      payload = for_b("payload", "to_jsonb(chr(96 + n))"),
      expires_at = for_b("expires_at", "null"),
    })
  end

  specify_corners(enqueue)

  it("stops for a task of another lane that comes between", function()
    claimer.insert(q, 3, { run_at = "now() - (4 - n) * interval '1 hour'" })
    claimer.enqueue(q, "between", { queue = "'other'", run_at = "now() - interval '90 min'" })
    assert.same({ "1", "2" }, { w:take(1)[1], w:take(1)[1] })
    expect_starts { "between", "3" }
  end)

  it("reads no further than it takes, though all of its tasks have one run_at", function()
    claimer.insert(q, 20000)
    w:take(2)
    local cost = w:cost_of(function()
      assert.same({ "3", "4" }, w:take(2))
    end)
    local index_pages = flow.value(q, "select pg_relation_size('moonq._tasks_pending') / 8192")
    assert.is_true(cost.buffers < index_pages, cost.buffers .. " of " .. index_pages)
  end)

  it("drops its spare turns ahead of time, and no other lane's", function()
    q:query [[
      do $$ begin
        for n in 1..500 loop
          insert into moonq.tasks (type, queue, payload)
          values ('call', case n when 400 then 'other' else 'default' end, to_jsonb(n));
          commit;
        end loop;
      end $$]]
    local started = w:take(120)
    assert.equal(2, flow.count(q, "moonq._turns"))
    table.move(w:drain(), 1, 380, 121, started)
    for n = 1, 500 do
      assert.equal(tostring(n), started[n])
    end
  end)

  it("is told of more if another claim replaces its turn just after it has heard of it", function()
    q:query [[
      alter function moonq._take_in_rounds rename to _real_rounds;
      create function moonq._take_in_rounds(
        request moonq._request, inout cursor moonq._cursor, out records bytea, out more boolean
      ) language sql
      as 'select pg_advisory_xact_lock(1); select * from moonq._real_rounds($1, $2)']]
    w:drain()
    claimer.insert(q, 3)
    local other = claimer.new(db)
    assert.same({ "1" }, other:begin(1))
    local claim = w:next_claim(1, "$c$" .. w.cursor .. "$c$")
    local late = claimer.race(db, "select 'more: ' || more from (" .. claim .. ") reply")
    other:commit()
    assert.equal(0, late:wait())
    assert.matches("more: true", late.stdout, 1, true)
  end)

  it("stops when its queue is paused or limited half way", function()
    enqueue()
    assert.same({ "a" }, w:take(1))
    q:query("select moonq.pause('default')")
    expect_starts {}
    q:query("select moonq.set_limit('call', concurrency => 2), moonq.resume('default')")
    expect_starts { "b" }
  end)
end)
