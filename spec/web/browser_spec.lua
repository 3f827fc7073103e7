local browser = require "spec.support.browser"
local database = require "spec.support.database"
local host = require "spec.support.host"
local web = require "spec.support.web"

-- It fails until somebody has opened the door.
local FEED = [[
local function open_the_door(task)
  task:log("knocking")
  assert(task.db:query("select from door")[1], "the door is locked")
end
return function(task)
  open_the_door(task)
  return { fed = task.payload.animal }
end]]

describe("the dashboard in Chromium", function()
  if not browser.is_installed() then
    return pending("needs chromium and chromedriver: sh .ci/packages.sh extra")
  end
  local page, db, q

  setup(function()
    page = browser.start()
  end)

  before_each(function()
    db = database.create()
    q = host.connect(db)
  end)

  it("leads to a failed task and its traceback, retries it, and shows it finish", function()
    q:query("create table door ()")
    q:enqueue("feed", { animal = "panda" }, { max_attempts = 1 })
    page:visit(
      web.start(db, "--prefix", "/queue", "--token", "sesame").url:gsub("//", "//:sesame@") .. "/"
    )
    page:shows(".tile.error b", "0")
    local worker = host.start(db, { feed = FEED })
    page:shows(".tile.error b", "1")
    page:click(".tile.error")
    page:click("#tasks a")
    page:shows("pre.traceback", "open_the_door")
    page:shows("pre.log", "knocking")

    worker:signal("TERM")
    worker:wait()
    q:query("insert into door default values")
    page:click("button.primary")
    page:shows("[role=status]", "Retried 1 task.")
    page:shows(".title .status", "pending")
    host.drain(db, worker.directory)
    page:shows(".title .status", "done")
    page:shows("main", '"fed": "panda"')
    assert.same({}, page:complaints())
  end)

  it("carries a search on until it has found all matches, and cancels them", function()
    q:query [[
      insert into moonq.tasks (type)
      select case when n % 30000 = 1 then 'rare' else 'common' end
      from generate_series(1, 90000) n]]
    page:visit(web.start(db).url .. "/tasks")
    page:type("[name=type]", "rare\n")
    page:shows("#tasks tr:nth-child(3):last-child", "rare")
    page:click("[data-all]")
    page:click("[formaction]")
    page:shows("[role=status]", "Cancelled 3 tasks.")
    assert.equal(
      "rare|3",
      db:psql "select type, count(*) from moonq.tasks where status = 'cancelled' group by 1"
    )
  end)

  it("says when the page has lost its server", function()
    local site = web.start(db)
    page:visit(site.url .. "/")
    assert.equal("", page:text("#offline"))
    site.process:signal("TERM")
    page:shows("#offline", "out of date")
  end)
end)
