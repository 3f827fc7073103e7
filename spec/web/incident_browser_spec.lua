local browser = require "spec.support.browser"
local database = require "spec.support.database"
local host = require "spec.support.host"
local web = require "spec.support.web"

local PHONE, TABLET, DESK = 390, 820, 1400

-- Whatever sticks out of the page or its cell, or is a name that is cut short.
local CUT_OFF = [[
  const isOut = (element, frame) => {
    const [inner, outer] = [element, frame].map((one) => one.getBoundingClientRect());
    return inner.width > 0 && (inner.right > outer.right + 1 || inner.left < outer.left - 1);
  };
  const root = document.documentElement;
  const parts = ".tag, button, .button, input, header a, .card, .notice, .labelled .name";
  return [...document.querySelectorAll(parts)]
    .filter((one) => isOut(one, root) || isOut(one, one.closest("td") ?? root)
      || (one.matches(".name") && one.scrollWidth > one.clientWidth + 1))
    .map((one) => one.outerHTML.slice(0, 200)).join("\n");]]

-- The least contrast of any zero or tag with what lies behind it, as WCAG 2 defines that.
local LEAST_CONTRAST = [[
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (canvas.fillStyle of colours) canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (one) =>
    one ? [...behind(one.parentElement), getComputedStyle(one).backgroundColor] : [];
  for (const name of ["pending", "waiting", "running", "done", "error", "cancelled"]) {
    const status = Object.assign(document.createElement("span"), { className: "status " + name });
    document.querySelector("tbody td").append(status);
  }
  return Math.min(...[...document.querySelectorAll(".zero, .tag, .status")].map((one) => {
    const ratio = luminance([getComputedStyle(one).color]) / luminance(behind(one));
    return Math.max(ratio, 1 / ratio);
  }));]]

describe("an operator in Chromium", function()
  if not browser.is_installed() then
    return pending("needs chromium and chromedriver: sh .ci/packages.sh extra")
  end
  local page, db, q, site

  setup(function()
    page = browser.start()
  end)

  before_each(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
  end)

  local function journal()
    return db:psql("select action, subject from moonq.actions order by at")
  end

  it("pauses one queue with a double click, whose second half lands on the next page", function()
    q:query("insert into moonq.tasks (type, queue) select 'send', 'q' || generate_series(1, 6)")
    page:resize(DESK)
    page:visit(site.url .. "/queues")
    page:shows("#queues", "q6")
    page:click("[aria-label='Pause q4']")
    page:shows("[role=status]", "Paused the queue “q4”")
    page:run("onsubmit = () => (window.sent = (window.sent ?? 0) + 1) < 0")
    page:click_as("[aria-label='Pause q3']", 2)
    assert.equal(0, page:run("return window.sent ?? 0"))
    page:click_as("[aria-label='Pause q3']", 1)
    assert.equal(1, page:run("return window.sent"))

    page:run("window.sent = 0")
    page:double_tap("[aria-label='Pause q2']")
    assert.equal(1, page:run("return window.sent"))
    assert.equal("pause|queue=q4", journal())
  end)

  it("signs in, finds the tenant that floods a queue, and throttles it, on a phone", function()
    q:query [[
      insert into moonq.tasks (type, queue, limit_key)
      select 'send', 'mail', case when n > 2 then 'flood' else 'ann' end
      from generate_series(1, 20) n]]
    page:resize(PHONE)
    page:visit(web.start(db, { with_defaults = true }).printed)
    page:click("[aria-label='The tenants of mail']")
    page:click("#tenants tbody tr:first-child [aria-label^=Limit]")
    page:type("[name=rate]", "often\n")
    page:shows(".dialog .notice", "Rate must be like")
    page:run("document.querySelector('[name=rate]').value = '5/m'")
    page:double_click("button.primary")
    page:shows("[role=status]", "Set the limit on “flood”")
    page:click("[aria-label='Weigh ann']")
    page:type("[name=weight]", "0")
    page:double_click("button.primary")
    page:shows("[role=status]", "Set the weight of “ann”")
    assert.equal(
      "limit|limit_key=flood queue=mail rate=5/m\nweight|limit_key=ann weight=10",
      journal()
    )
  end)

  it("finds a workflow that waits, and answers it once, on a phone", function()
    local id = q:enqueue("order")
    local function order(task)
      local first = task:wait_signal("approved")
      return { first, (select(2, task:wait_any("again", { signals = { "approved" } }))) }
    end
    q:work({ order = order }, { drain = true })
    page:resize(PHONE)
    page:visit(site.url .. "/signals")
    page:click("#awaited .button")
    page:click("#tasks a")
    page:type(".answer input", '{"by": "ann"}')
    assert.equal("", page:run(CUT_OFF))
    page:double_click("[aria-label='Send approved']")
    page:shows("[role=status]", "Sent the signal “approved”")
    q:work({ order = order }, { drain = true })
    assert.equal("", page:run("return getSelection().toString()"))
    page:point_at("h1")
    page:shows("body", "It is now at the step again")
    assert.same({ "waiting", { by = "ann" } }, { q:get(id).status, q:steps(id)[1].value })
  end)

  it("is told of an outage while a button has the focus", function()
    q:enqueue("send")
    page:visit(site.url .. "/queues")
    page:shows("#queues", "send")
    page:run("document.querySelector('main button').focus()")
    q:query("begin")
    q:query("lock table moonq._paused")
    page:shows("#outage", "The database is not available, so this page is out of date.")
    q:query("commit")
    q:enqueue("fax")
    page:shows("#queues", "fax")
    assert.equal("", page:text("#outage"))
  end)

  it("can read every name in full at any width, and every zero and tag in either light", function()
    local long = ("a_very_long_name"):rep(12)
    q:enqueue(long, {}, { queue = long, limit_key = long })
    q:set_limit { type = long, concurrency = 0, limit_key = long }
    q:set_weight(long, 2)
    q:schedule(long, "@daily", long)
    q:query("select moonq._record($1::text, 'pause', jsonb_build_object('queue', $1::text))", long)
    q:query("insert into moonq._dead_workers values (1, $1, true, now(), now(), 0)", long)
    local paths = "/types /tenants /limits /schedules /workers /audit /edit/limit?type=%s /queues"
    for path in paths:format(long):gmatch("%S+") do
      page:visit(site.url .. path)
      page:shows("main", long)
      for _, width in ipairs { DESK, TABLET, PHONE } do
        page:resize(width)
        assert.equal("", page:run(CUT_OFF), path .. " at " .. width)
      end
    end
    for _, scheme in ipairs { "dark", "light" } do
      local features = { { name = "prefers-color-scheme", value = scheme } }
      page:command("Emulation.setEmulatedMedia", { features = features })
      local contrast = page:run(LEAST_CONTRAST)
      assert(contrast >= 4.5, scheme .. ": " .. contrast)
    end
  end)
end)
