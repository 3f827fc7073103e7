-- PgBouncer in transaction mode, in front of a test's database.
--
--   local pooler = pgbouncer.start(db, { default_pool_size = 2 })   -- any of its settings
--   pooler.url, pooler.port, pooler.process
local free_port = require "spec.support.free_port"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local pgbouncer = {}

local CONFIGURATION = [[
[databases]
* = host=127.0.0.1 port=%d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
]]

function pgbouncer.start(db, settings)
  local port = free_port()
  local text = CONFIGURATION:format(db.port, port)
  for name, value in pairs(settings or {}) do
    text = ("%s%s = %s\n"):format(text, name, value)
  end
  local command = { "pgbouncer", scratch { ini = text } .. "/ini" }
  command.env = { PATH = os.getenv("PATH") .. ":/usr/sbin" }
  if uv.getuid() == 0 then
    table.insert(command, "--user=nobody")
  end
  local child = process.spawn(command)
  child:wait_for("process up")
  return { url = db:url_with { port = port }, port = port, process = child }
end

return pgbouncer
