-- A real `moonq work`, on handlers that the test gives as source.
--
--   local worker = host.start(db, { feed = "return function(task) end" }, "--poll", "60s")
--   worker.directory                        -- and all of spec.support.process
--   host.start(link, directory)             -- anything with a `url`; a directory that exists
--   host.drain(db, handlers, "--concurrency", "4")   -- runs with --drain, and expects exit code 0
--   host.spawn(db, handlers)                -- doesn't wait for it to start
--   local q = host.connect(db)              -- a module connection, closed after the test
--
-- A table among the flags gives options for process.spawn, such as { env = { ... } }. Its
-- `under` is a command that runs the host, such as those of spec.support.confined.
local cleanup = require "spec.support.cleanup"
local moonq = require "moonq"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local host = {}

function host.directory(handlers)
  if type(handlers) == "string" then
    return handlers
  end
  local files = {}
  for name, source in pairs(handlers) do
    files[name .. ".lua"] = source
  end
  return scratch(files)
end

function host.spawn(db, handlers, ...)
  local directory = host.directory(handlers)
  local command = { process.MOONQ, "work", directory, "--database", db.owner_url or db.url }
  for _, flag in ipairs { ... } do
    local fields = type(flag) == "table" and flag or { [#command + 1] = tostring(flag) }
    for name, value in pairs(fields) do
      command[name] = value
    end
  end
  for i, word in ipairs(command.under or {}) do
    table.insert(command, i, word)
  end
  local worker = process.spawn(command)
  worker.directory = directory
  return worker
end

function host.start(db, handlers, ...)
  local worker = host.spawn(db, handlers, ...)
  worker:wait_for("started")
  return worker
end

function host.drain(db, handlers, ...)
  local worker = host.spawn(db, handlers, "--drain", ...)
  assert(worker:wait(120) == 0, worker)
  return worker
end

function host.connect(db)
  local q = assert(moonq.connect(db.url))
  cleanup.defer(function()
    q:close()
  end)
  return q
end

return host
