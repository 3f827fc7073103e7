-- Holds a conversation between a customer and a language model, which can use tools:
--   {"messages": [{"role": "user", "content": "Do you have any bamboo?"}]}
-- The customer goes on with q:signal(id, "reply", "And herring?"), or ends it with
-- q:signal(id, "stop"), which is heard at the next wait. q:cancel(id) stops it in mid-sentence.
-- It reads MODEL_API_URL and MODEL_API_KEY from the environment, through _model.lua.
--
-- The customer's page follows the task's output:
--   {"begins": 3}           the third answer begins. If it had begun before, it broke off: clear it
--   {"text": "We have"}     the next words of that answer
--   {"waits_for": "reply"}  it is the customer's turn
--
-- Each run gets one answer, waits for what follows it, and restarts. So the thousandth answer has
-- no more steps to replay than the first.
local model = require "_model"

-- Each tool is a handler in assistant/, with its own timeout, retries and limits.
local TOOLS = { stock = 'How many units of an item the shop has. Input: {"item": "bamboo"}' }

local MOST_ROUNDS_OF_TOOLS = 5 -- in a row; after those, the model has to answer without any
local MESSAGES_REMEMBERED = 100

--- Streams the model's answer to the customer.
---@param task moonq.Task
---@param number integer
---@param messages model.Message[]
---@param tools table<string, string>
---@return model.Message
local function stream_answer(task, number, messages, tools)
  local stream <close> = model.ask(messages, tools)
  if stream.status == 429 then
    -- The other conversations would be refused too, so the hold makes them all wait.
    task:snooze(math.max(stream.retry_after or 60, 1), { hold = "type" })
  end
  assert(stream.status == 200, "the model answered " .. stream.status)

  task:emit { begins = number }
  local answer = model.read(stream, function(text)
    task:emit { text = text }
  end)
  for _, call in ipairs(answer.calls) do
    assert(tools[call.tool], "the model called a tool that it was not offered")
  end
  return answer
end

--- Runs the tools side by side, as children. If one fails or is slow, the model is told so.
---@param task moonq.Task
---@param calls model.Call[]
---@return model.Message? results nil if the customer said stop
local function use_tools(task, calls)
  local ids, results = {}, {}
  for i, call in ipairs(calls) do
    ids[i] = task:spawn("call " .. i, "assistant." .. call.tool, call.input, { queue = task.queue })
  end
  for i, id in ipairs(ids) do
    local which, result =
      task:wait_any("result " .. i, { tasks = { id }, signals = { "stop" }, timeout = "2m" })
    if which == "stop" then
      return nil
    end
    results[i] = which == id and result or { error = "The tool gave no result." }
  end
  return { role = "tool", content = results }
end

---@param task moonq.Task
---@return model.Message? reply nil if the customer said stop, or nothing for a day
local function wait_for_customer(task)
  task:emit { waits_for = "reply" }
  local which, text = task:wait_any("customer", { signals = { "reply", "stop" }, timeout = "1d" })
  if which ~= "reply" then
    return nil
  elseif type(text) ~= "string" then
    task:fail("A reply must be text.")
  end
  return { role = "user", content = text }
end

return {
  cooperative = true, -- it only waits, so thousands can share a process
  timeout = "10m",
  max_attempts = 5, -- for each answer, since a restart brings fresh ones
  failure_message = "The assistant is not available. Please try again later.",

  ---@param task moonq.Task
  run = function(task)
    local messages = task.payload.messages
    if type(messages) ~= "table" or #messages == 0 then
      return task:fail("Say something to the assistant.")
    end
    local answers, rounds = (task.payload.answers or 0) + 1, task.payload.rounds or 0

    local answer = task:step("answer", function()
      return stream_answer(task, answers, messages, rounds < MOST_ROUNDS_OF_TOOLS and TOOLS or {})
    end)

    local response
    if #answer.calls > 0 then
      response, rounds = use_tools(task, answer.calls), rounds + 1
    else
      response, rounds = wait_for_customer(task), 0
    end
    if not response then
      return { answers = answers }
    end

    table.insert(messages, answer)
    table.insert(messages, response)
    while #messages > MESSAGES_REMEMBERED do
      table.remove(messages, 1)
    end
    return task:restart { messages = messages, answers = answers, rounds = rounds }
  end,
}
