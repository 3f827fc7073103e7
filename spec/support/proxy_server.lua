-- The process behind spec.support.proxy: proxy_server.lua UPSTREAM_PORT.
-- It reads commands from stdin, a line each: a number, a name, and a pattern in hexadecimal.
local serve = require "spec.support.serve"
local uv = require "luv"

local READY_FOR_QUERY = "Z%z%z%z\5[ITE]$"
local REMEMBERED_BYTES, RECEIVE_BUFFER, TICK_MS = 64 * 1024, 32 * 1024, 10

local upstream_port = tonumber(arg[1])
local links, swallowed, traps, holds, losses = {}, {}, {}, {}, 0
local throttle -- { rate, has_buffer }

local function close(link)
  if links[link] then
    links[link] = nil
    link.client:close()
    link.server:close()
  end
end

local function apply_swallowing(link, text)
  for _, pattern in ipairs(swallowed) do
    link.silent = link.silent or text:find(pattern) ~= nil
  end
end

local function take_trap(request)
  for i, trap in ipairs(traps) do
    if request:find(trap.pattern) then
      return table.remove(traps, i)
    end
  end
end

local function on_request(link, data)
  if #link.history < REMEMBERED_BYTES then
    link.history = link.history .. data
  end
  apply_swallowing(link, data)
  if not link.silent then
    link.trap = link.trap or take_trap(data)
    link.server:write(data)
  end
end

-- A trap springs only at the end of the reply, when the request has surely taken effect.
local function on_reply(link, data)
  if link.silent then
    return
  elseif not link.trap then
    link.client:write(data)
  elseif data:find(READY_FOR_QUERY) then
    link.silent, losses = true, losses + 1
    if link.trap.closes then
      close(link)
    end
    print("lost reply " .. losses)
  end
end

local function pass_on_closing(link, to)
  local function finish()
    close(link)
  end
  if not link.silent and not to:shutdown(finish) then
    finish()
  end
end

local function apply_holding(link, data)
  for _, pattern in ipairs(holds) do
    if not link.held and data:find(pattern) then
      link.held = {}
      print("holding")
    end
  end
end

--- Empties `backlog` into `use`, a slice at each tick. Its last item may be false, for the end.
local function pace(from, backlog, use, on_empty)
  local timer = uv.new_timer()
  timer:start(0, TICK_MS, function()
    local room = throttle and math.ceil(throttle.rate * TICK_MS / 1000) or math.maxinteger
    while backlog[1] and room > 0 and not from:is_closing() do
      local slice = backlog[1]:sub(1, room)
      backlog[1], room = backlog[1]:sub(#slice + 1), room - #slice
      if backlog[1] == "" then
        table.remove(backlog, 1)
      end
      use(slice)
    end
    if from:is_closing() then
      timer:close()
    elseif not backlog[1] then
      timer:close()
      return (backlog[1] == false and use or on_empty)()
    end
  end)
  return timer
end

--- Reads `from`, and gives `use` the data and then nil, no faster than the throttle allows.
local function read_throttled(from, use)
  local backlog, timer = {}, nil
  local function on_read(_, data)
    if not throttle and not timer then
      return use(data)
    end
    table.insert(backlog, data or false)
    if throttle and not throttle.has_buffer then
      from:read_stop()
    end
    timer = timer
      or pace(from, backlog, use, function()
        timer = nil
        from:read_start(on_read)
      end)
  end
  from:read_start(on_read)
end

local function relay(link, from, to, on_data)
  from:nodelay(true)
  read_throttled(from, function(data)
    if data and from == link.client then
      apply_holding(link, data)
    end
    if link.held and from == link.client then
      link.has_hung_up = not data
      table.insert(link.held, data)
    elseif data then
      on_data(link, data)
    else
      pass_on_closing(link, to)
    end
  end)
end

local function accept(listener)
  local link = { client = uv.new_tcp(), server = uv.new_tcp(), history = "" }
  links[link] = true
  listener:accept(link.client)
  if throttle and not throttle.has_buffer then
    link.client:recv_buffer_size(RECEIVE_BUFFER)
  end
  link.server:connect("127.0.0.1", upstream_port, function(problem)
    if problem or not links[link] then
      return close(link)
    end
    relay(link, link.client, link.server, on_request)
    relay(link, link.server, link.client, on_reply)
  end)
end

local commands = {}

-- A trap that a link has taken, and that has not sprung yet, is set again for another.
function commands.drop()
  for link in pairs(links) do
    if link.trap and not link.silent then
      table.insert(traps, link.trap)
    end
    close(link)
  end
end

function commands.swallow(pattern)
  table.insert(swallowed, pattern)
  for link in pairs(links) do
    apply_swallowing(link, link.history)
  end
end

function commands.close_on_reply(pattern)
  table.insert(traps, { pattern = pattern, closes = true })
end

function commands.hang_on_reply(pattern)
  table.insert(traps, { pattern = pattern })
end

function commands.hold(pattern)
  table.insert(holds, pattern)
end

function commands.deliver()
  holds = {}
  for link in pairs(links) do
    if link.held then
      on_request(link, table.concat(link.held))
      link.held = nil
      if link.has_hung_up then
        pass_on_closing(link, link.server)
      end
    end
  end
end

-- The kernel would otherwise accept megabytes on the proxy's behalf.
function commands.throttle(rate)
  throttle = { rate = tonumber(rate) }
  for link in pairs(links) do
    link.client:recv_buffer_size(RECEIVE_BUFFER)
  end
end

function commands.throttle_behind_buffer(rate)
  throttle = { rate = tonumber(rate), has_buffer = true }
end

function commands.redirect(port)
  upstream_port = tonumber(port)
end

function commands.restore()
  swallowed, traps, throttle = {}, {}, nil
end

local function obey(line)
  local number, name, hex = line:match("^(%d+) (%S+) (%x*)\n$")
  commands[name]((hex:gsub("..", function(byte)
    return string.char(tonumber(byte, 16))
  end)))
  print("obeyed " .. number)
end

serve(accept, obey)
