local any_lua = require "spec.support.any_lua"
local browser = require "spec.support.browser"
local database = require "spec.support.database"
local free_port = require "spec.support.free_port"
local host = require "spec.support.host"
local http = require "moonq.http"
local scratch = require "spec.support.scratch"
local walkthrough = require "spec.support.walkthrough"

describe("the recipe that streams output to a browser", function()
  if not (any_lua.is_installed("nginx") and browser.is_installed()) then
    return pending("needs nginx, chromium and chromedriver: sh .ci/packages.sh extra")
  end
  local q, site, commands

  setup(function()
    local db, port = database.create(), tostring(free_port())
    q, site = host.connect(db), "http://127.0.0.1:" .. port
    local recipe = scratch.read("docs/recipes.md"):match("\n## Streaming output(.-)\n## ")
    commands = walkthrough(recipe, { DATABASE_URL = db.url, PORT = port, no_proxy = "*" })
  end)

  local function claim()
    q:enqueue("by hand")
    return q:claim { types = { "by hand" }, lease = "10m" }
  end

  local function get(id, last_event_id)
    local headers = { ["Last-Event-ID"] = last_event_id }
    return assert(http.request { url = site .. "/output/" .. id, headers = headers })
  end

  it("works as printed", function()
    assert.is_true(commands > 0)
  end)

  it("shows text as text while the task runs, and resumes after a break", function()
    local task, page = claim(), browser.start()
    local text = '<img src="x">\n\nevent: end\ndata: é'
    task:emit { begins = 1 }
    task:emit { text = "A false start" }
    page:visit(site .. "/?task=" .. task.id)
    page:shows("main", "A false start")
    task:emit { begins = 1 }
    task:emit { text = text }
    page:shows("main", "data: é")
    page:run "window.ids = []; events.addEventListener('message', (e) => ids.push(e.lastEventId))"

    local _, ended = q:query [[
      select pg_terminate_backend(pid) from pg_stat_activity
      where datname = current_database()
        and query ~ '^select (status from moonq.tasks where id = ''|seq, value from)']]
    assert.equal(1, ended)
    task:emit { text = "!" }
    task:complete()
    page:shows("footer", "done")
    assert.same({ "5" }, page:run "return ids")
    assert.equal(text .. "!", page:run "return document.querySelector('main').textContent")
    assert.equal(0, page:run "return document.images.length")
  end)

  it("relays more rows than it reads at once, and ignores an id that is no number", function()
    local task = claim()
    for n = 1, 1000 do
      task:emit(n)
    end
    task:fail("No.")
    local body = get(task.id, "seven").body
    assert.equal(1000, select(2, body:gsub("\nid: ", "")))
    assert.matches("data: 1000\n\nevent: end\ndata: error\n\n$", body)
  end)

  it("ends at once for a task that is missing, and takes only a UUID for an id", function()
    assert.matches("event: end\ndata: missing", get("00000000-0000-0000-0000-000000000000").body)
    assert.equal(404, get("it's").status)
  end)
end)
