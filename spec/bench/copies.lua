-- The installed copies of moonq that are measured: the checkout's, and perhaps another commit's.
-- A copy has a `program`, and an `env` in which Lua finds its modules.
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local copies = {}

local function install(source, prefix)
  -- Without MAKEFLAGS, this make's variables (such as BUILD) don't reach another commit's.
  local env = source ~= "." and { MAKEFLAGS = false } or nil
  local jobs = "-j" .. uv.available_parallelism()
  process.output {
    "make",
    jobs,
    "install",
    "PREFIX=" .. prefix,
    cwd = source,
    env = env,
    timeout = 600,
  }
end

local function at(prefix)
  local env = {
    LUA_PATH = ("@/?.lua;@/?/init.lua;;"):gsub("@", { ["@"] = prefix .. "/share/lua/5.4" }),
    LUA_CPATH = prefix .. "/lib/lua/5.4/?.so;;",
  }
  return { program = prefix .. "/bin/moonq", env = env }
end

function copies.checkout()
  local prefix = scratch()
  install(".", prefix)
  return at(prefix)
end

-- Each commit is built once, and kept in build/baselines.
function copies.commit(name)
  local found = process.run { "git", "rev-parse", "--verify", "--quiet", name .. "^{commit}" }
  if found.code ~= 0 then
    error(("BASELINE must be a commit of this repository, not %q"):format(name), 0)
  end
  local commit = found.stdout:match("%x+")
  local prefix = process.BUILD .. "/baselines/" .. commit
  if not scratch.read(prefix .. "/installed") then
    print("Installing the baseline in " .. prefix)
    local source = scratch()
    process.output { "git", "archive", "--output", source .. "/source.tar", commit }
    process.output { "tar", "-xf", "source.tar", cwd = source }
    install(source, prefix)
    scratch.write(prefix .. "/installed", "")
  end
  return at(prefix)
end

-- The command for one of the Lua files in programs/. The checkout's module would refuse a
-- baseline's schema, so whatever calls more than `q:query` runs there, with the copy's own module.
function copies.script(db, name, ...)
  local file = ("spec/bench/programs/%s.lua"):format(name)
  return { env = db.copy.env, timeout = 900, process.LUA, file, db.url, ... }
end

return copies
