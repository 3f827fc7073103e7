local cluster = require "spec.support.cluster"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local flow = require "spec.support.flow"
local host = require "spec.support.host"
local process = require "spec.support.process"
local uv = require "luv"

-- Passes on only those connections that begin by asking for TLS.
local RELAY = [[
  local uv = require "luv"
  local function pipe(from, to)
    from:read_start(function(_, data)
      return data and to:write(data) or to:shutdown()
    end)
  end
  local listener = uv.new_tcp()
  listener:bind("127.0.0.1", 0)
  listener:listen(8, function()
    local client, server = uv.new_tcp(), uv.new_tcp()
    listener:accept(client)
    client:read_start(function(_, first)
      client:read_stop()
      if first ~= string.pack(">I4I4", 8, 80877103) then
        return client:close()
      end
      server:connect("127.0.0.1", %d, function()
        server:write(first)
        pipe(client, server)
        pipe(server, client)
      end)
    end)
  end)
  print("port " .. listener:getsockname().port .. ".")
  io.stdout:flush()
  uv.run()]]

local TIMES_OUT = [[
  local q = assert(require("moonq").connect(%q, { timeout = 1 }))
  print(select(2, pcall(q.enqueue, q, "feed")).code)]]

-- The libpq that came with the server's programs, if it is one that can encrypt a cancel.
local function newer_libpq()
  local directory = process.output { os.getenv("PG_BINDIR") .. "/pg_config", "--libdir" }
  local path = uv.fs_realpath(directory .. "/libpq.so.5")
  return path and tonumber(path:match("%d+$")) >= 17 and path
end

it("a statement that times out is cancelled through a proxy that takes only TLS", function()
  local libpq = newer_libpq()
  if not libpq then
    return pending "libpq encrypts cancels from version 17"
  end
  local db = database.create { cluster = cluster.start { tls = true } }
  local port = process.spawn({ process.LUA, "-e", RELAY:format(db.port) }):wait_for "port (%d+)%."
  local url = db:url_with { port = tonumber(port) } .. "?sslmode=require&gssencmode=disable"
  local lock = host.connect(db)
  lock:query "begin; lock moonq.tasks"

  local preload = (os.getenv("LD_PRELOAD") or "") .. " " .. libpq
  local program = { process.LUA, "-e", TIMES_OUT:format(url), env = { LD_PRELOAD = preload } }
  assert.equal("timeout", process.output(program))
  eventually(function()
    return flow.count(lock, "pg_locks where not granted") == 0
  end)
end)
