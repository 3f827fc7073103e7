-- Sends one email through a provider's HTTP API:
--   {"to": "anna@example.com", "subject": "Welcome", "text": "Hello!"}
-- It reads EMAIL_API_URL, EMAIL_API_KEY and EMAIL_FROM from the environment, through _setting.lua.
local http = require "moonq.http"
local setting = require "_setting"

-- These statuses blame the message. Any other, such as 401 for a bad key, can be put right in time.
local REJECTED = { [400] = true, [413] = true, [422] = true }

---@param address any
---@return boolean
local function is_address(address)
  return type(address) == "string" and address:find("^[^@%s%c]+@[^@%s%c]+$") ~= nil
end

return {
  cooperative = true, -- it only waits, so thousands can share a process
  timeout = "1m",

  run = function(task)
    local email = task.payload
    if not is_address(email.to) then
      return task:fail("We need a valid email address to write to.")
    end

    local response = assert(http.request {
      url = setting("EMAIL_API_URL"),
      headers = {
        ["Authorization"] = "Bearer " .. setting("EMAIL_API_KEY"),
        -- After a crash this request is made again. The key tells the provider to send only once.
        ["Idempotency-Key"] = task.id,
      },
      json = {
        from = setting("EMAIL_FROM"),
        to = email.to,
        subject = email.subject,
        text = email.text,
      },
    })
    if response.status // 100 == 2 then
      return { sent_to = email.to }
    end

    task:log("the provider said:", response.status, response.body:sub(1, 500))
    if response.status == 429 then
      return task:snooze(math.max(response.retry_after or 60, 1))
    elseif REJECTED[response.status] then
      return task:fail(("We could not send an email to %s. Is that right?"):format(email.to))
    end
    return nil, "the email provider answered " .. response.status
  end,
}
