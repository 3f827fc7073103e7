local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"

local GIVE_BACK = [[
  select moonq._settle(jsonb_agg(jsonb_build_object('id', id, 'token', _token, 'verdict', '%s')))
  from moonq.tasks where payload::int = any ('%s')]]

describe("under a rate, a task that is given back", function()
  local q, db

  local function claim(count)
    return #q:claim_many { types = { "feed" }, count = count }
  end

  before_each(function()
    q, db = flow.start()
    flow.read_committed(q, db)
    q:set_limit { type = "feed", rate = "5/h" }
    q:query [[
      insert into moonq.tasks (type, payload)
      select 'feed', to_jsonb(n) from generate_series(1, 9) n]]
    assert.same({ 3, 2 }, { claim(3), claim(9) })
  end)

  it("unstarted makes room for another, once, however often that is sent", function()
    for _ = 1, 2 do
      q:query(GIVE_BACK:format("unstarted", "{1, 3, 5}"))
    end
    assert.same({ 1, 2 }, flow.value(q, "select array(select nth from moonq._starts order by 1)"))
    assert.equal(3, claim(9))
  end)

  it("after it has started stays counted", function()
    q:query(GIVE_BACK:format("release", "{1, 3, 5}"))
    assert.equal(0, claim(9))
  end)

  it("is refunded once by two writes that race", function()
    local first, second = flow.connect(db), db:session()
    first:query("begin; " .. GIVE_BACK:format("unstarted", "{1}"))
    second:write(GIVE_BACK:format("unstarted", "{1}") .. "; select 'written';\n")
    eventually(function()
      return flow.count(
        q,
        "pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
      ) == 1
    end)
    first:query "commit"
    second:wait_for "written"
    assert.equal(1, claim(9))
  end)
end)
