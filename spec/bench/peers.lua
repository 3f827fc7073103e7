-- graphile-worker, pg-boss and DBOS, measured by peers.mjs with packages installed in build/peers.
local json = require "moonq.json"
local process = require "spec.support.process"
local scale = require "spec.bench.scale"
local scratch = require "spec.support.scratch"
local shell = require "moonq.internal.util.shell"

local peers = { NAMES = { graphile = true, ["pg-boss"] = true, dbos = true } }

local HOME = process.BUILD .. "/peers"

local function has_node()
  local _, version = shell.run("node --version")
  local major, minor = version:match("^v(%d+)%.(%d+)")
  return major ~= nil and major * 1000 + minor >= 22018
end

local function install()
  local manifest = scratch.read("spec/bench/programs/package.json")
  scratch.write(HOME .. "/peers.mjs", scratch.read("spec/bench/programs/peers.mjs"))
  if scratch.read(HOME .. "/installed") ~= manifest then
    print("Installing the peers in " .. HOME)
    scratch.write(HOME .. "/package.json", manifest)
    process.output { "npm", "install", "--ignore-scripts", cwd = HOME, timeout = 600 }
    scratch.write(HOME .. "/installed", manifest)
  end
end

local is_ready

-- Returns whether the peers can run.
function peers.prepare()
  if is_ready == nil then
    is_ready = has_node()
    if is_ready then
      install()
    else
      print("The peers are left out: they need Node.js 22.18 or later on the PATH.")
    end
  end
  return is_ready
end

local function command_for(db, peer, job, options)
  local command = { "node", HOME .. "/peers.mjs", peer, job, json.encode(options), timeout = 900 }
  command.env = { DATABASE_URL = db.url, DBOS__CLOUD = false } -- that would turn its telemetry on
  return command
end

function peers.run(db, peer, job, options)
  return json.decode(process.output(command_for(db, peer, job, options)))
end

function peers.spawn(db, peer, job, options)
  local command = command_for(db, peer, job, options)
  command.stdin = true
  return process.spawn(command)
end

-- A measurement, for the table of workloads.
function peers.measure(peer, job, count, options)
  local function run(db)
    local all = { count = scale(count, 50) }
    for name, value in pairs(options or {}) do
      all[name] = value
    end
    all.behind = all.behind and scale(all.behind)
    return peers.run(db, peer, job, all)
  end
  return { peer, run, rival = true, once = options and options.once }
end

return peers
