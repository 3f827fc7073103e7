local browser = require "spec.support.browser"
local flow = require "spec.support.flow"
local web = require "spec.support.web"

local PHONE, DESK = 390, 1400

describe("the task list and its questions in Chromium", function()
  if not browser.is_installed() then
    return pending("needs chromium and chromedriver: sh .ci/packages.sh extra")
  end
  local page, db, q, site

  setup(function()
    page = browser.start()
    q, db = flow.start()
    site = web.start(db)
  end)

  before_each(function()
    q:query("delete from moonq.tasks")
  end)

  local function add(count, status)
    local sql =
      "insert into moonq.tasks (type, status) select 'charge', $2 from generate_series(1, $1)"
    q:query(sql, count, status)
  end

  local function assert_fits()
    assert.is_true(page:run("return document.documentElement.scrollWidth <= innerWidth"))
  end

  for _, width in ipairs { PHONE, DESK } do
    it(("selects all, and reruns them once at a double click, %d wide"):format(width), function()
      add(3, "done")
      page:resize(width)
      page:visit(site.url .. "/tasks")
      page:click("[data-all]")
      page:click("[formaction$=rerun]")
      page:shows("h1", "Rerun 3 tasks?")
      page:double_click("button.primary")
      page:shows("[role=status]", "Enqueued a copy of 3 tasks.")
      assert.equal(3, flow.count(q, "moonq.tasks where status = 'pending'"))
    end)
  end

  it("says what was deleted though the form is sent twice, and spares later failures", function()
    add(5, "error")
    page:visit(site.url .. "/confirm/delete?status=error")
    add(15, "error")
    page:run [[
      const form = document.querySelector("main form");
      fetch(form.action, { method: "POST" }).then(() => form.submit())]]
    page:shows("[role=status]", "Deleted 5 tasks.")
    assert.equal(15, flow.count(q, "moonq.tasks"))
  end)

  it("erases a customer from the search box on a phone, and nobody else", function()
    q:enqueue("order", { to = "ann@shop.test", note = ("long"):rep(60) })
    q:enqueue("order", { to = ("jo"):rep(60) .. "ann@shop.test" })
    page:resize(PHONE)
    page:visit(site.url .. "/")
    page:type("[name=find]", "ann@shop.test\n")
    page:shows("#tasks tr:only-child", "order")
    page:click("#other-ways [href*=payload]")
    page:shows("#tasks tr:nth-child(2)", "order")
    page:click("#matching [href*=delete]")
    page:shows("#partial", "jojoann@shop.test")
    assert_fits()
    page:click(".buttons [href*=value]")
    page:shows("h1", "Delete 1 task?")
    assert_fits()
    page:double_tap("button.primary")
    page:shows("[role=status]", "Deleted 1 task.")
    assert.matches("^jojo", q:list()[1].payload.to)
  end)

  it("keeps what was typed when a time is refused", function()
    q:enqueue("mail", {}, { delay = "1h" })
    page:visit(site.url .. "/confirm/reschedule?type=mail")
    page:type("[name=to_queue]", "slow")
    page:type("[name=to_run_at]", "no\n")
    page:shows("main [role=alert]", "run_at must be")
    page:type("[name=to_run_at]", "w\n")
    page:shows("[role=status]", "Rescheduled 1 task.")
    assert.equal(1, flow.count(q, "moonq.tasks where queue = 'slow' and run_at <= now()"))
  end)

  it("turns back a page", function()
    add(101, "done")
    page:visit(site.url .. "/tasks")
    page:click("[rel=next]")
    page:shows("[rel=prev]", "Previous")
    local second = page:text("#tasks .id")
    page:click("[rel=next]")
    page:shows("#tasks tr:only-child", "charge")
    page:click("[rel=prev]")
    page:shows("#tasks .id", second)
  end)

  it("drops a notice from a live page once it is old", function()
    add(1, "error")
    page:visit(site.url .. "/tasks/" .. q:list()[1].id)
    page:click("button.primary")
    page:shows("[role=status]", "Retried 1 task.")
    page:point_at("header")
    page:run("performance.now = () => 60000")
    flow.drain(q, "charge")
    page:shows(".title .status", "done")
    assert.is_false(page:run("return Boolean(document.querySelector('[role=status]'))"))
  end)
end)
