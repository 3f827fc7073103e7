-- Holds the spans to OpenTelemetry's own definitions, which it installs from npm into the build.
local collector = require "spec.support.collector"
local http_server = require "spec.support.http_server"
local json = require "moonq.json"
local process = require "spec.support.process"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local shell = require "moonq.internal.util.shell"

local HOME, SOURCE = process.BUILD .. "/opentelemetry", "spec/tracing/schema"

local function install()
  local manifest = scratch.read(SOURCE .. "/package.json")
  scratch.write(HOME .. "/check.js", scratch.read(SOURCE .. "/check.js"))
  if scratch.read(HOME .. "/installed") ~= manifest then
    scratch.write(HOME .. "/package.json", manifest)
    process.output { "npm", "install", "--ignore-scripts", "--no-audit", cwd = HOME, timeout = 300 }
    scratch.write(HOME .. "/installed", manifest)
  end
end

local function check(bodies)
  return process.run { "node", HOME .. "/check.js", stdin = json.encode(bodies) }
end

local HANDLERS = {
  ['odd "name" \\ é'] = [[return function(task)
    task:step('a "b" \\ é', function()
      moonq.http.request { url = task.payload, method = "REPORT" }
      moonq.http.request { url = task.payload }
    end)
    task:fail("a \"quote\", a \0, a \xFF and " .. ("é"):rep(2000))
  end]],
  batched = [[return { batch = { size = 2000 }, run = function(tasks) tasks[1]:fail "No." end }]],
}

describe("what a collector receives", function()
  if not select(2, shell.run("npm --version")):find("^%d") then
    return pending("passes OpenTelemetry's schema: this needs npm")
  end

  it("passes OpenTelemetry's schema, and names only attributes of its conventions", function()
    install()
    local s, c = scene.new(), collector.start()
    local meta = { traceparent = collector.TRACEPARENT, tracestate = "shop=1" }
    s:enqueue('odd "name" \\ é', http_server.start().url, { meta = meta })
    local many =
      "insert into moonq.tasks (type, meta) select 'batched', $1 from generate_series(1, 1002)"
    s.q:query(many, meta)
    s:drain(HANDLERS, { env = c:env() })

    local bodies = {}
    for i, request in ipairs(c.server:requests()) do
      bodies[i] = request.body
    end
    local checked = check(bodies)
    assert.equal(0, checked.code, checked.stderr)
    assert.equal(5, tonumber(checked.stdout))
    assert.equal(2, c:span("process batched").droppedLinksCount)

    for right, wrong in pairs { ['"kind"'] = '"sort"', ["messaging%.system"] = "messaging.sys" } do
      assert.equal(1, check({ (bodies[1]:gsub(right, wrong)) }).code, wrong)
    end
  end)
end)
