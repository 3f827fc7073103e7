local browser = require "spec.support.browser"
local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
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
    page:resize(1280)
  end)

  --- Has the page refresh now, and waits until it has shown the result or declined to.
  local function refresh()
    page:run [[
      window.hasRefreshed = false;
      const asked = performance.now(), ask = () => dispatchEvent(new Event("visibilitychange"));
      const timer = setInterval(ask, 50);
      window.plainFetch ??= fetch;
      window.fetch = (...request) => {
        window.fetch = (...next) => {
          clearInterval(timer);
          window.hasRefreshed = true;
          return (window.fetch = plainFetch)(...next);
        };
        return plainFetch(...request);
      };]]
    eventually(function()
      return page:run("return hasRefreshed")
    end)
  end

  local function add(count, queue)
    local sql =
      "insert into moonq.tasks (type, queue) select 'send', $2 from generate_series(1, $1)"
    q:query(sql, count, queue)
  end

  local function paused()
    return db:psql("select queue from moonq._paused")
  end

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

  it("carries a search on through a lost network, and cancels its matches", function()
    q:query [[
      insert into moonq.tasks (type, payload)
      select type, jsonb_build_array(type, repeat('long', 2000))
      from generate_series(1, 12000) n,
        lateral (select case when n % 4000 = 1 then 'rare' else 'common' end) t (type)]]
    page:visit(web.start(db).url .. "/tasks")
    page:block("*before=*")
    page:type("[name=payload]", "rare\n")
    page:shows("#offline", "Still trying")
    page:block()
    page:shows("#tasks tr:nth-child(3):last-child", "rare")
    page:click("[data-all]")
    page:click("[formaction$=cancel]")
    page:click("button.primary")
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

  it("pauses the queue that was pointed at, though the others change places", function()
    q:query("insert into moonq.tasks (type, queue) select 'send', 'q' || generate_series(11, 24)")
    local site = web.start(db)
    site:shows("/queues", "q24")
    page:visit(site.url .. "/queues")
    page:point_at("[aria-label='Pause q15']")
    add(5, "q24")
    add(9, "a new one")
    site:shows("/queues", "a new one")
    page:shows("#held", "while you point")
    page:press()
    page:shows("[role=status]", "Paused the queue “q15”")
    assert.equal("q15", paused())
  end)

  it("pauses the queue whose button had the focus, though a new one comes before it", function()
    add(1, "two\nlines")
    local site = web.start(db)
    site:shows("/queues", "two lines")
    page:visit(site.url .. "/queues")
    page:point_at("h1")
    page:run("document.querySelector('main button').focus()")
    add(1, "first")
    page:shows("#queues", "first")
    page:type(":focus", "\n")
    page:shows("[role=status]", "Paused the queue")
    assert.equal("two\nlines", paused())
  end)

  it("follows a done parent's children, and says so when a selection stops it", function()
    local parent =
      q:query("insert into moonq.tasks (type, status) values ('a', 'done') returning id")
    local sql = "insert into moonq.tasks (type, parent_id) values ('b', $1) returning id"
    local child = q:query(sql, parent[1].id)[1].id
    page:visit(web.start(db).url .. "/tasks/" .. parent[1].id)
    page:point_at("h1")
    page:run("getSelection().selectAllChildren(document.querySelector('h1'))")
    q:cancel(child)
    page:shows("#held", "while text is selected")
    page:shows("#tasks .status", "pending")
    page:run("getSelection().empty()")
    page:shows("#tasks .status", "cancelled")
    assert.equal("", page:text("#held"))
  end)

  it("keeps a step's value open across a refresh", function()
    local id = q:enqueue("order")
    local function order(task)
      task:step("quote", function()
        return { text = ("long "):rep(100), verdict = "the end" }
      end)
    end
    q:work({ order = order }, { drain = true })
    page:visit(web.start(db).url .. "/tasks/" .. id)
    page:click("td summary")
    refresh()
    page:shows("td pre", '"verdict": "the end"')
  end)

  it("does nothing at Enter on a checkbox, or with nothing ticked", function()
    add(2, "mail")
    page:visit(web.start(db).url .. "/tasks")
    assert.is_true(page:run("return document.querySelector('[formaction]').disabled"))
    local labels =
      page:run("return [...selected.elements].filter(e => e.name == 'id').map(e => e.ariaLabel)")
    assert.not_equal(labels[1], labels[2])
    page:run("selected.onsubmit = () => { window.wasSent = true; return false }")
    page:type("#tasks input", " \n")
    assert.is_false(page:run("return document.querySelector('[formaction]').disabled"))
    assert.is_false(page:run("return Boolean(window.wasSent)"))
  end)

  it(
    "cancels all that match on a phone, through a lost network, and shows how far it is",
    function()
      add(1100, "mail")
      add(1, "other")
      -- Each batch takes longer than a request works for.
      db:psql [[
      create function slow() returns trigger language plpgsql
      as 'begin perform pg_sleep(0.45); return null; end';
      create trigger slow after update on moonq.tasks execute function slow()]]
      page:resize(390)
      page:visit(web.start(db).url .. "/tasks?queue=mail")
      page:click("#matching [href*=cancel]")
      page:shows("h1", "Cancel 1,100 tasks?")
      local source = "window.plainFetch = fetch; window.fetch = () => Promise.reject()"
      local outage = page:command("Page.addScriptToEvaluateOnNewDocument", { source = source })
      page:click("button.primary")
      page:shows("#progress", "500 of the 1,100 that matched")
      page:shows("#offline", "Still trying")
      page:command("Page.removeScriptToEvaluateOnNewDocument", outage)
      page:run("window.fetch = plainFetch")
      page:shows("[role=status]", "Cancelled 1,100 tasks.")
      assert.equal("other", db:psql("select queue from moonq.tasks where status <> 'cancelled'"))
    end
  )

  it("fits every page on a phone, a tablet and a desk, whatever the names are", function()
    local long = ("a_very_long_name"):rep(12)
    local id = q:enqueue(long, { [long] = long }, { queue = long, limit_key = long })
    q:query("update moonq.tasks set progress = 0.996")
    q:pause(long)
    q:set_limit { type = long, concurrency = 0, per_key = true }
    q:schedule(long, "@daily", long)
    local site = web.start(db)
    site:shows("/queues", "no worker")
    local cut_off = [[
      const isOut = (element, frame) => {
        const [inner, outer] = [element, frame].map((one) => one.getBoundingClientRect());
        return inner.width > 0 && (inner.right > outer.right + 1 || inner.left < outer.left - 1);
      };
      const root = document.documentElement;
      const parts = ".tag, button, .button, header a, .card, .notice, #tasks td";
      return [...document.querySelectorAll(parts)]
        .filter((one) => isOut(one, root) || isOut(one, one.closest("td") ?? root))
        .map((one) => one.outerHTML.slice(0, 200)).join("\n");]]
    for path in
      ("/ /queues /tasks?queue=%s /limits /schedules /tasks/%s"):format(long, id):gmatch "%S+"
    do
      page:visit(site.url .. path)
      for _, width in ipairs { 1400, 820, 390 } do
        page:resize(width)
        assert.equal("", page:run(cut_off), path .. " at " .. width)
      end
    end
    page:shows(".progress", "99%")
    assert.is_true(
      page:run("return document.querySelector('progress').offsetTop < payload.offsetTop")
    )
    assert.equal(
      "14px",
      page:run("return getComputedStyle(document.querySelector('nav a')).fontSize")
    )
  end)

  it("takes its own title when it was opened during an outage", function()
    local site = web.start(db)
    q:query("begin")
    q:query("lock table moonq.tasks")
    page:visit(site.url .. "/tasks")
    page:shows("h1", "not available")
    q:query("commit")
    page:shows("h1", "Tasks")
    assert.equal("Tasks · moonq", page:run("return document.title"))
  end)
end)
