-- A collector that takes as little of the processor as it can: it parses no JSON, and counts spans
-- by their two times. A line on stdin makes it print the count.
local serve = require "spec.support.serve"
local uv = require "luv"

local MARK, REPLY = "UnixNano", "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"

local marks = 0

local function count_marks(text)
  local _, at = text:find(MARK, 1, true)
  while at do
    marks = marks + 1
    _, at = text:find(MARK, at + 1, true)
  end
end

local function accept(listener)
  local socket, head, body_left, tail = uv.new_tcp(), "", nil, ""
  listener:accept(socket)
  socket:read_start(function(_, data)
    if not data then
      return socket:close()
    end
    count_marks(tail .. data:sub(1, #MARK - 1))
    count_marks(data)
    tail = (tail .. data:sub(1 - #MARK)):sub(1 - #MARK)
    if body_left then
      body_left = body_left - #data
    else
      head = head .. data
      local length, body_start = head:match("Content%-Length: (%d+).-\r\n\r\n()")
      body_left = length and tonumber(length) - (#head - body_start + 1)
    end
    if body_left == 0 then
      head, body_left = "", nil
      socket:write(REPLY)
    end
  end)
end

serve(accept, function()
  print(("%d spans"):format(marks // 2))
end)
