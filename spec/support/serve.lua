-- serve(accept, obey) is the main loop of a server that a spec starts. It prints its loopback port,
-- calls accept(listener) for each connection and obey(text) for what comes on stdin, and exits when
-- stdin closes.
local uv = require "luv"

return function(accept, obey)
  -- Writing to a peer that has gone must not end the server.
  uv.new_signal():start("sigpipe", function() end)

  local stdin = uv.new_pipe()
  stdin:open(0)
  stdin:read_start(function(_, text)
    if not text then
      os.exit(0)
    end
    obey(text)
  end)

  local listener = uv.new_tcp()
  assert(listener:bind("127.0.0.1", 0))
  assert(listener:listen(4096, function()
    accept(listener)
  end))
  print("listening on " .. listener:getsockname().port)
  uv.run()
end
