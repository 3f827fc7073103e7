local flow = require "spec.support.flow"

local q, db

before_each(function()
  q, db = flow.start()
end)

local function subscriber(topics)
  return ("return { topics = { %s }, run = print }"):format(topics)
end

local function publish(on, topic)
  return flow.count(on, [[moonq.publish($1, '{"user": 7}')]], topic)
end

describe("publish", function()
  before_each(function()
    flow.declare(db, {
      welcome = subscriber("'user.created'"),
      audit = subscriber("'user.created', 'user.deleted'"),
    })
  end)

  it("enqueues one task for each subscribed type, each with its own fate", function()
    assert.equal(2, publish(q, "user.created"))
    local welcome, audit = flow.claim(q, "welcome"), flow.claim(q, "audit")
    assert.same({ { user = 7 }, { user = 7 } }, { welcome.payload, audit.payload })
    welcome:retry("later")
    audit:complete()
    assert.equal("pending done", flow.statuses(q, { welcome.id, audit.id }))
  end)

  it(
    "gives its meta and limit_key to every subscriber's task, and refuses other options",
    function()
      q:publish("user.created", {}, { meta = { trace = "7" }, limit_key = "zoo" })
      q:query(
        [[select moonq.publish('user.deleted', meta => '{"trace": "7"}', limit_key => 'zoo')]]
      )
      assert.equal(
        3,
        flow.count(q, "moonq.tasks where meta ->> 'trace' = '7' and limit_key = 'zoo'")
      )
      assert.error_matches(function()
        q:publish("user.created", {}, { delay = 1 })
      end, "delay")
      flow.refuses(
        "meta must be a JSON object",
        q,
        "select moonq.publish('user.created', meta => '1')"
      )
    end
  )

  it("enqueues nothing after a rollback, or for a topic without subscribers", function()
    q:transaction(function(tx)
      assert.equal(1, publish(tx, "user.deleted"))
      return nil, "roll back"
    end)
    assert.equal(0, publish(q, "user"))
    assert.equal(0, flow.count(q, "moonq.tasks"))
  end)

  it("follows the last host that loaded each handler", function()
    flow.declare(db, { audit = subscriber("'user.deleted'") })
    assert.equal(1, publish(q, "user.created"))
    assert.equal("welcome", flow.value(q, "select type from moonq.tasks"))
  end)
end)
