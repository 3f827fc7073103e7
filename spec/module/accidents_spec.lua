local http_server = require "spec.support.http_server"
local module = require "spec.support.module"
local moonq = require "moonq"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local SCENES = { "connect", "query", "claim", "transaction", "json", "utilities", "http" }
local COMPILE = "cc -shared -fPIC $(pkg-config --cflags lua5.4) spec/module/accidents.c -o $0"

-- What malloc keeps for threads, and libcurl for later requests, depends on timing. Either would
-- look like a leak.
local PLAIN_MALLOC = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"
local HANG_UP = "{ headers = { connection = 'close' } }"

describe("the binding", function()
  local t, library = module.fixture(), nil

  setup(function()
    library = scratch() .. "/accidents.so"
    process.output { "sh", "-c", COMPILE, library }
  end)

  for _, scene in ipairs(SCENES) do
    it("neither leaks nor crashes wherever memory runs out, in: " .. scene, function()
      local env = { GLIBC_TUNABLES = PLAIN_MALLOC }
      env.SERVER_URL = scene == "http" and http_server.replying(HANG_UP).url
      local sweep = { process.LUA, "spec/module/sweep.lua", library, t.db.url, scene, env = env }
      assert.is_true(tonumber(process.output(sweep)) > 10)
      assert.same({}, module.notes(t.q))
    end)
  end

  it("leaves a parent's connection alone when a forked child collects or uses it", function()
    local in_child = assert(package.loadlib(library, "luaopen_accidents"))().in_child
    local function backend(q)
      return module.value(q, "select pg_backend_pid()")
    end
    local q = assert(moonq.connect(t.db.url))
    local parents = backend(q)
    assert.is_true(in_child(function()
      q = nil
      collectgarbage()
    end))
    assert.is_true(in_child(function()
      assert(backend(q) ~= parents)
    end))
    assert.equal(parents, backend(q))
    q:close()
  end)
end)
