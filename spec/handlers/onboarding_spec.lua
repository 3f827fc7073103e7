local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

describe("onboarding", function()
  local q, billing, id

  local function after(duration)
    testing.advance(duration)
    testing.drain()
    local rows = q:query("select status from workspaces")
    assert.equal(1, #rows)
    return rows[1].status
  end

  before_each(function()
    q = sandbox.database()
    sandbox.create_tables(q, "handlers/onboarding.lua")
    sandbox.environment { BILLING_API_URL = "http://127.0.0.1/customers" }
    billing = testing.stub_http { json = { id = "c1" } }
    id = testing.run("onboarding", { email = "anna@example.com" }).id
  end)

  it("welcomes, waits out the trial, and bills a customer who was approved", function()
    testing.assert_enqueued("send_email", { to = "anna@example.com", subject = "Welcome" })
    q:signal(id, "approval", true)
    assert.equal("trial", after("71h"))
    assert.equal("active", after("1h"))
    assert.same({ workspace_id = 1, status = "active", customer_id = "c1" }, q:get(id).result)
    assert.equal(1, #billing.requests)
    assert.equal(id .. ":open billing account", billing.requests[1].headers["idempotency-key"])
    assert.equal(2, #testing.enqueued("send_email"))
  end)

  it("closes the workspace of one who was turned down", function()
    assert.equal("trial", after("3d"))
    q:signal(id, "approval", false)
    assert.same({ "closed", {} }, { after(0), billing.requests })
  end)

  it("closes it too when nobody decides for a week", function()
    assert.same({ "trial", "trial", "closed" }, { after("3d"), after("6d"), after("1d") })
    testing.assert_enqueued("send_email", { text = "Your workspace is now closed." })
  end)
end)
