local http_server = require "spec.support.http_server"
local moonq = require "moonq"
local sandbox = require "spec.support.sandbox"
local testing = require "moonq.testing"

describe("webhook", function()
  local q

  local function add_endpoint(id, url)
    q:query("insert into webhook_endpoints values ($1, $2, 'secret')", id, url)
  end

  local function event(endpoint_id, name, tenant)
    local payload = { endpoint_id = endpoint_id, event = name, data = { id = 42 } }
    return {
      type = "webhook",
      payload = payload,
      serial_key = "webhook:" .. endpoint_id,
      limit_key = tenant,
    }
  end

  before_each(function()
    q = sandbox.database()
    sandbox.create_tables(q, "handlers/webhook.lua")
    add_endpoint(1, "http://127.0.0.1/one")
    add_endpoint(2, "http://127.0.0.1/two")
  end)

  it("signs its id, the time and the body", function()
    local endpoint <close> = testing.stub_http { status = 204 }
    local task = testing.run("webhook", event(1, "paid").payload)
    local request = endpoint.requests[1]
    local headers = request.headers
    local signed = table.concat({ task.id, headers["webhook-timestamp"], request.body }, ".")
    assert.equal("sha256=" .. moonq.hmac_sha256("secret", signed), headers["webhook-signature"])
    assert.same({ event = "paid", data = { id = 42 } }, request.json)
    assert.same({ task.id, { status = 204 } }, { headers["webhook-id"], task.result })
  end)

  it("keeps an endpoint's events in order through a retry, and holds up no other", function()
    local seen = {}
    local _ <close> = testing.stub_http(function(request, number)
      seen[number] = request.json.event
      return { status = number == 1 and 503 or 200 }
    end)
    q:enqueue_many { event(1, "first"), event(1, "second"), event(2, "elsewhere") }
    testing.drain()
    testing.advance("1m")
    testing.drain()
    assert.same({ "first", "elsewhere", "first", "second" }, seen)
  end)

  it("goes by the status of an answer whose body is too large", function()
    local _ <close> = testing.stub_http(function(_, number)
      return nil, "the response is over max_body", "too_large", number == 1 and 200 or 500
    end)
    assert.same({ status = 200 }, testing.run("webhook", event(1, "paid").payload).result)
    assert.equal(
      "the endpoint answered 500",
      testing.run("webhook", event(1, "paid").payload).error
    )
  end)

  it("sends a tenant 100 events a minute, and doesn't make another wait", function()
    local _ <close> = testing.stub_http()
    local events = {}
    for i = 1, 102 do
      events[i] = { type = "webhook", payload = event(1, "paid").payload, limit_key = "busy" }
    end
    q:enqueue_many(events)
    local quiet = q:enqueue_many({ event(2, "paid", "quiet") })[1]
    assert.same({ 101, "done" }, { testing.drain(), q:get(quiet).status })
    testing.advance("1m")
    assert.equal(2, testing.drain())
  end)

  it("fails for good if the URL is private or malformed, or the endpoint is gone", function()
    local server = http_server.start()
    add_endpoint(3, server.url)
    add_endpoint(4, "not a URL")
    local function failure(endpoint_id)
      local task = testing.run("webhook", event(endpoint_id, "paid").payload)
      assert.equal("error", task.status)
      return task.user_message
    end
    assert.matches("public internet", failure(3))
    assert.same({}, server:requests())
    local _ <close> = testing.stub_http { status = 410 }
    assert.matches("not valid", failure(4))
    assert.matches("removed", failure(5))
    assert.matches("gone", failure(1))
  end)
end)
