local flow = require "spec.support.flow"

-- Finds the first of the times in the table, after a pause that stands in for dead rows.
local FIRST = [[
  select (select min(at) from public.times where at between $1 and $2)
  from pg_sleep(case when $1 = '-infinity' then %s else 0 end)]]

local q

before_each(function()
  q = flow.start()
  q:query("create table public.times (at timestamptz primary key)")
end)

-- Adds a row from so many hours ago, and says how many hours ago the next scan starts.
local function start_after_adding(hours, pause)
  q:query("insert into public.times values (now() - make_interval(hours => $1))", hours)
  local sql =
    "select round(extract(epoch from now() - moonq._start_of_scan('test', $1, now())) / 3600)::int"
  return flow.value(q, sql, FIRST:format(pause))
end

describe("a chore's scan", function()
  it("finds a row in front of the last one, if the scan from the front is quick", function()
    assert.equal(1, start_after_adding(1, 0))
    assert.equal(2, start_after_adding(2, 0))
  end)

  it("starts at its mark after a slow scan from the front, until the mark expires", function()
    assert.equal(1, start_after_adding(1, 0.2))
    assert.equal(1, start_after_adding(2, 0.2))
    q:query("select moonq._leave_mark('test', ((moonq._mark('test')).start, null, now()))")
    assert.equal(3, start_after_adding(3, 0))
  end)
end)
