-- The second half of check_packages.sh, which has installed the Debian package with apt into the
-- minimal root at $MOONQ_DEBIAN_ROOT.
local COMMANDS = require "moonq.internal.cli.commands"
local database = require "spec.support.database"
local http_server = require "spec.support.http_server"
local json = require "moonq.json"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local ROOT = os.getenv("MOONQ_DEBIAN_ROOT")
if not ROOT then
  pending("NOT CHECKED: installing the Debian package into a minimal root needs root")
  return
end

local HANDLER = [[
  local moonq = require "moonq"
  return function(task)
    return assert(moonq.http.request { url = task.payload.url }).body
  end
]]

local function in_root(...)
  local env = { http_proxy = false }
  return process.output { env = env, "sh", "spec/support/in_root.sh", ROOT, "nobody:nogroup", ... }
end

local function files_in(directory)
  return process.output { "sh", "-c", "find . -type f | sort", cwd = directory }
end

-- The ENTRYPOINT in docs/deploying.md, changed to listen on loopback and to exit when it is done.
local function draining_entrypoint()
  local text = scratch.read("docs/deploying.md"):match("\nENTRYPOINT (%b[])")
  local words = json.decode((text:gsub('":%d+"', '"127.0.0.1:0"')))
  table.insert(words, "--drain")
  return words
end

describe("the Debian package, in a minimal root,", function()
  it("brings no compiler and no server", function()
    local programs = "for name in cc gcc make moonq pg_ctlcluster; do command -v $name; done; true"
    assert.equal("/usr/bin/moonq", in_root("sh", "-c", programs))
  end)

  it("has every file of its Lua tree, and the certificates that HTTPS needs", function()
    assert.equal(files_in("lua/moonq"), files_in(ROOT .. "/usr/share/lua/5.4/moonq"))
    assert.matches("BEGIN CERTIFICATE", scratch.read(ROOT .. "/etc/ssl/certs/ca-certificates.crt"))
  end)

  it("runs a task as the container image would, with an HTTP request and a trace", function()
    local db = database.create { empty = true }
    local server, collector = http_server.replying '{ body = "bamboo" }', http_server.start()
    local handler = scratch { feed = HANDLER } .. "/feed"
    process.output { "install", "-Dm644", handler, ROOT .. "/srv/moonq/handlers/feed.lua" }
    local function run(...)
      local traces = "OTEL_EXPORTER_OTLP_ENDPOINT=" .. collector.url
      return in_root("env", "DATABASE_URL=" .. db.url, traces, ...)
    end

    run("moonq", "migrate")
    run("moonq", "enqueue", "feed", ('{"url": "%s"}'):format(server.url))
    run(table.unpack(draining_entrypoint()))

    assert.equal('done|"bamboo"', db:psql("select status, result from moonq.tasks"))
    assert.matches("feed", collector:wait_for_requests(1)[1].body)
  end)

  it("has a unit for its program, which it neither enables nor starts", function()
    local unit = in_root("cat", "/lib/systemd/system/moonq.service")
    assert.matches("\nExecStart=/usr/bin/moonq work ", unit)
    assert.equal("", in_root("find", "/etc/systemd", "-name", "moonq*"))
    local postinst = in_root("grep", "-v", "^\\s*#", "/var/lib/dpkg/info/moonq.postinst")
    assert.not_matches("start", postinst)
  end)

  it("has a manual page with every command and its flags", function()
    local page = process.output {
      env = { MANWIDTH = "200" },
      "man",
      "--local-file",
      ROOT .. "/usr/share/man/man1/moonq.1.gz",
    }
    for _, command in ipairs(COMMANDS) do
      assert.matches("\n   moonq " .. command.name .. " ", page)
    end
    assert.matches("%-%-grace DURATION\n[^\n]*%(default: 25s%)", page)
    assert.matches([[moonq run hello '{"name": "panda"}']], page, 1, true)
  end)

  it("completes commands and flags in bash", function()
    local script = [[
      . /usr/share/bash-completion/completions/moonq
      COMP_WORDS=(moonq "$@") COMP_CWORD=$#
      _moonq
      echo "${COMPREPLY[*]}"
    ]]
    local function complete(...)
      return in_root("bash", "-c", script, "bash", ...)
    end
    assert.equal("migrate", complete("mig"))
    assert.equal("next", complete("cron", "n"))
    assert.equal("--drain", complete("work", "--dr"))
  end)
end)
