-- free_port() gives a loopback port that nothing uses. It lies below the range from which the
-- kernel numbers outgoing connections, so it stays free while its server restarts.
local uv = require "luv"

local function is_free(port)
  local socket = uv.new_tcp()
  local free = socket:bind("127.0.0.1", port) and socket:listen(1, function() end)
  socket:close()
  uv.run("nowait")
  return free
end

return function()
  while true do
    local port = 10000 + string.unpack("I2", uv.random(2)) % 22000
    if is_free(port) then
      return port
    end
  end
end
