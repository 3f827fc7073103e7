-- The second half of check_packages.sh, which has left its installations in $MOONQ_INSTALLED.
local database = require "spec.support.database"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local HANDLER = "return function(task) return { fed = task.payload.animal } end"

local READ_BACK = [[
  require "moonq.http"
  require "moonq.internal.courier"
  require "moonq.internal.curl"
  require "moonq.testing"
  local task = assert(require("moonq").connect(os.getenv("DATABASE_URL"))):get(%q)
  print(task.status, task.result.fed)
]]

local CLIENT = [[
  local connection = assert(require("luasql.postgres").postgres():connect(%q))
  print(require("moonq.client").luasql(connection):enqueue("feed", { animal = "panda" }))
]]

local function files_in(directory)
  return process.output { "sh", "-c", "find . -type f | sort", cwd = directory }
end

for _, way in ipairs { "luarocks-make", "source-rock", "git-url", "make-install" } do
  describe("moonq, installed by " .. way .. ",", function()
    local prefix = os.getenv("MOONQ_INSTALLED") .. "/" .. way

    it("has every file of its Lua tree", function()
      assert.equal(files_in("lua/moonq"), files_in(prefix .. "/share/lua/5.4/moonq"))
    end)

    it("starts a project in an empty folder, which `busted` and `moonq run` accept", function()
      local env =
        { PATH = prefix .. "/bin:" .. os.getenv("PATH"), LUA_PATH = false, LUA_CPATH = false }
      local script = [[moonq init && busted && moonq run hello '{"name": "panda"}']]
      local output = process.output { "sh", "-c", script, env = env, cwd = scratch(), timeout = 90 }
      assert.matches('2 successes / 0 failures.*{"greeting":"Hello, panda"}$', output)
    end)

    it("runs a task that stock Lua can read back", function()
      local url = database.create({ empty = true }).url
      local env = { DATABASE_URL = url, LUA_PATH = false, LUA_CPATH = false }
      local directory = scratch { ["handlers/feed.lua"] = HANDLER }
      local function moonq(...)
        return process.output { env = env, cwd = directory, prefix .. "/bin/moonq", ... }
      end

      moonq("migrate")
      local id = moonq("enqueue", "feed", '{"animal": "panda"}')
      moonq("work", "handlers", "--drain")

      env.LUA_PATH = ("@/?.lua;@/?/init.lua;;"):gsub("@", prefix .. "/share/lua/5.4")
      env.LUA_CPATH = prefix .. "/lib/lua/5.4/?.so;;"
      local read_back = { process.LUA, "-e", READ_BACK:format(id), env = env, cwd = directory }
      assert.equal("done\tpanda", process.output(read_back))
    end)
  end)
end

for way, lua in pairs {
  ["source-rock"] = "5.4",
  ["git-url"] = "5.4",
  ["client-source-rock"] = "5.1",
  ["client-git-url"] = "5.1",
} do
  it(("moonq.client, installed by %s, enqueues a task that the host runs"):format(way), function()
    local db, installed = database.create(), os.getenv("MOONQ_INSTALLED")
    local directory = scratch { ["handlers/feed.lua"] = HANDLER }
    local function run(...)
      local path = ("%s/%s/share/lua/%s/?.lua;;"):format(installed, way, lua)
      return process.output { env = { LUA_PATH = path, LUA_CPATH = false }, cwd = directory, ... }
    end

    local id = run("lua" .. lua, "-e", CLIENT:format(db.url))
    run(installed .. "/make-install/bin/moonq", "work", "handlers", "--drain", "--database", db.url)
    local outcome = db:psql("select id, status, result ->> 'fed' from moonq.tasks")
    assert.equal(id .. "|done|panda", outcome)
  end)
end
