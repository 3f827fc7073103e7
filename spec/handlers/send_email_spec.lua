local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

local EMAIL = { to = "anna@example.com", subject = "Welcome", text = "Hello!" }

describe("send_email", function()
  local q, environment

  before_each(function()
    q = sandbox.database()
    environment = { EMAIL_API_URL = "http://127.0.0.1/send", EMAIL_API_KEY = "key" }
    environment.EMAIL_FROM = "zoo@example.com"
    sandbox.environment(environment)
  end)

  it("sends the same idempotency key until the provider takes the email", function()
    local provider = testing.stub_http(function(_, number)
      if number == 1 then
        return nil, "no answer", "timeout"
      end
      return { status = number == 2 and 401 or 202 }
    end)
    local id = testing.run("send_email", EMAIL).id
    for _ = 1, 2 do
      testing.advance("1m")
      testing.drain()
    end
    assert.same({ 3, { sent_to = EMAIL.to } }, { #provider.requests, q:get(id).result })
    for _, request in ipairs(provider.requests) do
      assert.same(
        { id, "Bearer key" },
        { request.headers["idempotency-key"], request.headers.authorization }
      )
      assert.same(
        { from = "zoo@example.com", to = EMAIL.to, subject = "Welcome", text = "Hello!" },
        request.json
      )
    end
  end)

  it(
    "fails for good, with a message for the user, if the address is missing or rejected",
    function()
      local provider = testing.stub_http { status = 422 }
      local missing, rejected = testing.run("send_email", {}), testing.run("send_email", EMAIL)
      assert.same({ "error", "error", 1 }, { missing.status, rejected.status, #provider.requests })
      assert.matches("valid email address", missing.user_message)
      assert.matches("anna@example.com", rejected.user_message)
    end
  )

  it("snoozes for as long as a 429 asks, at no cost in attempts", function()
    testing.stub_http { status = 429, headers = { ["Retry-After"] = 600 } }
    local id = testing.run("send_email", EMAIL, { max_attempts = 1 }).id
    testing.stub_http()
    testing.advance("9m")
    assert.equal(0, testing.drain())
    testing.advance("1m")
    testing.drain()
    assert.equal("done", q:get(id).status)
  end)

  it("sends nothing, and keeps the task, while the provider's URL is not set", function()
    local provider = testing.stub_http()
    environment.EMAIL_API_URL = nil
    local task = testing.run("send_email", EMAIL)
    assert.same({ "pending", {} }, { task.status, provider.requests })
    assert.matches("set EMAIL_API_URL", task.error)
  end)
end)
