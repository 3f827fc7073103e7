-- Takes a new customer through a three-day trial and an approval: {"email": "anna@example.com"}
-- A person decides with q:signal(id, "approval", true), or false.
-- It reads BILLING_API_URL from the environment, through _setting.lua.
--
-- After each wait the handler starts again from the top, and finished steps return their stored
-- values. So everything that has an effect is inside a step.
--
--   CREATE TABLE workspaces (id bigserial PRIMARY KEY, owner text NOT NULL, status text NOT NULL);
local moonq = require "moonq"
local setting = require "_setting"

local CREATE = "INSERT INTO workspaces (owner, status) VALUES ($1, 'trial') RETURNING id"
local SET_STATUS = "UPDATE workspaces SET status = $2 WHERE id = $1"

--- A crash can repeat a step, so the other side is given a key by which to know a repeat.
---@param email string
---@param idempotency_key string
---@return string customer_id
local function open_billing_account(email, idempotency_key)
  local response = assert(moonq.http.request {
    url = setting("BILLING_API_URL"),
    headers = { ["Idempotency-Key"] = idempotency_key },
    json = { email = email },
  })
  assert(response.status // 100 == 2, "the billing service answered " .. response.status)
  return moonq.json.decode(response.body).id
end

return function(task)
  local email = task.payload.email
  if type(email) ~= "string" then
    return task:fail("We need an email address to set up your workspace.")
  end
  local function write(name, subject, text)
    task:spawn(name, "send_email", { to = email, subject = subject, text = text })
  end

  local workspace_id = task:transaction("create workspace", function(tx)
    return tx:query(CREATE, email)[1].id
  end)
  write("welcome", "Welcome", "Your workspace is ready, and your three-day trial has begun.")
  task:sleep("trial", "3d")

  -- An approval that came during the trial has been kept. Silence for a week is a no.
  local is_approved = task:wait_signal("approval", "7d") == true
  local customer_id = is_approved
      and task:step("open billing account", function(key)
        return open_billing_account(email, key)
      end)
    or nil

  local status = is_approved and "active" or "closed"
  task:transaction("end trial", function(tx)
    tx:query(SET_STATUS, workspace_id, status)
  end)
  write("verdict", "Your trial has ended", ("Your workspace is now %s."):format(status))
  return { workspace_id = workspace_id, status = status, customer_id = customer_id }
end
