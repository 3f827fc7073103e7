local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local free_port = require "spec.support.free_port"
local host = require "spec.support.host"
local http = require "moonq.http"
local json = require "moonq.json"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local shell = require "moonq.internal.util.shell"
local web = require "spec.support.web"

local CONFIG = [[
global: { scrape_interval: 500ms, evaluation_interval: 500ms }
rule_files: [alerts.yml]
scrape_configs:
  - job_name: moonq
    authorization: { credentials: sesame }
    static_configs:
      - targets: ["127.0.0.1:%d"]
]]

describe("Prometheus, with the shipped rules", function()
  if not shell.run("command -v prometheus") then
    return pending("needs prometheus: sh .ci/packages.sh extra")
  end

  it("fires for a type's first failure, and for either of two databases", function()
    local result = process.run {
      "promtool",
      "test",
      "rules",
      "spec/web/alerts_test.yml",
      env = { LD_PRELOAD = false },
    }
    assert.equal(0, result.code, result.stdout .. result.stderr)
  end)

  it("fires for a stuck backlog, then for dead workers, and stops when all is well", function()
    local db = database.create()
    local q, site = host.connect(db), web.start(db, "--token", "sesame")
    local address = "127.0.0.1:" .. free_port()
    local directory = scratch {
      ["prometheus.yml"] = CONFIG:format(site.port),
      ["alerts.yml"] = scratch.read("docs/alerts.yml"),
    }
    local server = process.spawn {
      "prometheus",
      "--config.file=" .. directory .. "/prometheus.yml",
      "--storage.tsdb.path=" .. directory .. "/data",
      "--web.listen-address=" .. address,
      env = { LD_PRELOAD = false },
    }
    local function fires(names)
      eventually(function()
        local response = assert(http.request { url = "http://" .. address .. "/api/v1/alerts" })
        local firing = {}
        for _, alert in ipairs(json.decode(response.body).data.alerts) do
          firing[#firing + 1] = alert.state == "firing" and alert.labels.alertname or nil
        end
        table.sort(firing)
        return assert.same(names, firing, server.stderr)
      end, 60)
    end

    -- Its lease is alive, but it claims nothing.
    local worker = host.start(db, { feed = "return function() end" }, "--lease", "1h")
    worker:signal("STOP")
    db:psql [[
      update moonq._workers set started_at = now() - interval '1 hour';
      insert into moonq.tasks (type, created_at, run_at)
      values ('feed', now() - interval '10 min', now() - interval '10 min')]]
    fires { "MoonqBacklog", "MoonqBacklogStuck" }

    worker:signal("KILL")
    worker:wait()
    q:query("update moonq._workers set expires_at = now() - interval '10 min'")
    fires { "MoonqBacklog", "MoonqWorkersDead" }

    host.start(db, worker.directory)
    fires {}
  end)
end)
