-- The language model of assistant.lua, at MODEL_API_URL. To use another provider, change this file.
-- It is sent `messages` and `tools`, and answers with server-sent events whose data is JSON:
--   text   the next few words, as a string
--   call   a tool that it wants to be run: {"tool": "stock", "input": {"item": "bamboo"}}
--   done   the end of the answer
local moonq = require "moonq"
local setting = require "_setting"

local model = {}

---@alias model.Call { tool: string, input: any }
---@alias model.Message { role: "user"|"assistant"|"tool", content: any, calls?: model.Call[] }

--- Returns as soon as the status has come.
---@param messages model.Message[]
---@param tools table<string, string> what each one does, by name
---@return moonq.http.Stream
function model.ask(messages, tools)
  return (
    assert(moonq.http.stream {
      url = setting("MODEL_API_URL"),
      headers = { ["Authorization"] = "Bearer " .. setting("MODEL_API_KEY") },
      json = { messages = messages, tools = tools },
      timeout = "1m", -- of silence
    })
  )
end

--- Reads a whole answer, and passes on its text as it arrives. Raises if it stalls or breaks off.
---@param stream moonq.http.Stream
---@param on_text fun(text: string)
---@return model.Message
function model.read(stream, on_text)
  local pieces, calls = {}, moonq.array()
  for event in stream:events() do
    if event.event == "text" then
      local text = moonq.json.decode(event.data)
      table.insert(pieces, text)
      on_text(text)
    elseif event.event == "call" then
      table.insert(calls, moonq.json.decode(event.data))
    elseif event.event == "done" then
      return { role = "assistant", content = table.concat(pieces), calls = calls }
    end
  end
  error("the model's answer ended before it was done")
end

return model
