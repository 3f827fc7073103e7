-- Delivers a signed event to a customer's endpoint. The serial key keeps each endpoint's events in
-- order, and the limit key gives each tenant its own share:
--
--   q:enqueue("webhook", { endpoint_id = 7, event = "order.paid", data = { order_id = 42 } },
--     { serial_key = "webhook:7", limit_key = "acme" })
--
-- The secret is looked up here, so that no payload holds it.
--
--   CREATE TABLE webhook_endpoints (
--     id bigint PRIMARY KEY, url text NOT NULL, secret text NOT NULL);
local moonq = require "moonq"

local ENDPOINT = "SELECT url, secret FROM webhook_endpoints WHERE id = $1"

--- The receiver checks the signature, refuses an old timestamp, and drops an id that it has seen.
---@param task moonq.Task
---@param endpoint { url: string, secret: string }
---@return moonq.http.Request
local function signed_request(task, endpoint)
  local body = moonq.json.encode { event = task.payload.event, data = task.payload.data }
  local timestamp = os.time()
  local signed = ("%s.%d.%s"):format(task.id, timestamp, body)
  return {
    url = endpoint.url,
    public_only = true, -- the customer chose the URL, and must not reach our own network with it
    timeout = "15s",
    max_body = "1MB",
    body = body,
    headers = {
      ["Content-Type"] = "application/json",
      ["Webhook-Id"] = task.id,
      ["Webhook-Timestamp"] = timestamp,
      ["Webhook-Signature"] = "sha256=" .. moonq.hmac_sha256(endpoint.secret, signed),
    },
  }
end

return {
  cooperative = true,
  timeout = "1m",
  max_attempts = 16, -- about nine hours, in which the endpoint's later events wait
  limits = { { rate = "100/m", per_key = true } },

  run = function(task)
    local endpoint = task.db:query(ENDPOINT, task.payload.endpoint_id)[1]
    if not endpoint then
      return task:fail("The endpoint has been removed.")
    end

    local request = signed_request(task, endpoint)
    local ok, response, message, reason, status = pcall(moonq.http.request, request)
    if not ok then
      local problem = response --[[@as moonq.Error]]
      return problem.code == "invalid" and task:fail("The endpoint's URL is not valid.")
        or error(problem, 0)
    end

    -- Only the status counts. After a 200 with a huge or broken body, the event has been delivered.
    status = response and response.status or status
    if reason == "private" then
      return task:fail("The endpoint's URL must be on the public internet.")
    elseif not status then
      return nil, message
    elseif status == 410 then
      return task:fail("The endpoint says that it is gone.")
    elseif status // 100 ~= 2 then
      -- Even a 429 costs an attempt: a snooze would let an endpoint keep its events for ever.
      return nil, "the endpoint answered " .. status
    end
    return { status = status }
  end,
}
