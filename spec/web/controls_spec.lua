local database = require "spec.support.database"
local host = require "spec.support.host"
local web = require "spec.support.web"

describe("the dashboard's forms", function()
  local db, q, site

  before_each(function()
    db = database.create()
    q, site = host.connect(db), web.start(db)
  end)

  after_each(function()
    assert.equal("", site.process.stderr)
  end)

  local function press(path, form)
    local response = site:post(path, form)
    assert.equal(303, response.status, response.body)
    return site:text(response.headers.location)
  end

  local function journal()
    return db:psql("select action, subject from moonq.actions order by at")
  end

  it("set, change and remove a limit, and record each change once", function()
    local limits = "select concurrency, starts, limit_key from moonq.limits order by 1, 2"
    local form = "type=+send+&queue=&limit_key=acme&concurrency=2&rate=100/90s"
    assert.matches("Set the limit on “acme”", press("/limit", form))
    assert.matches("had that limit already", press("/limit", form))
    assert.equal("2||acme\n|100|acme", db:psql(limits))

    local edit = site:link("/limits", '/edit/limit%?[^"]*acme')
    assert.matches('value="2".*value="100/90s"', site:body(edit))
    local address = site:link(edit, "/limit%?")
    press(address, "concurrency=0&rate=")
    assert.equal("0||acme", db:psql(limits))
    assert.matches("Removed the limit", press(address, "concurrency=0&remove=true"))
    assert.matches("no such limit", press(address, "concurrency=0&remove=true"))
    assert.equal("", db:psql(limits))
    assert.same({ "concurrency=2", "concurrency=0", "remove=true" }, {
      journal():match("^limit|(%S+) [^\n]*\nlimit|(%S+) [^\n]*\nlimit|[^\n]*(remove=true)[^\n]*$"),
    })
  end)

  it("set and remove a weight", function()
    press("/weight", "limit_key=acme&weight=5")
    site:shows("/limits", "every other tenant has 1 Limit key Weight acme 5")
    assert.matches('value="5"', site:body("/edit/weight?limit_key=acme"))
    assert.matches("had that weight already", press("/weight", "limit_key=acme&weight=5"))
    press("/weight?limit_key=acme", "weight=5&remove=true")
    assert.equal("", db:psql("select weight from moonq.limits"))
    assert.equal("weight|limit_key=acme weight=5\nweight|limit_key=acme weight=1", journal())
  end)

  it("come back as they were filled in, with what is wrong", function()
    for form, problem in pairs {
      ["/limit type=send&rate=often"] = "Rate must be like",
      ["/limit type=send&concurrency=-1"] = "concurrency must be a whole number",
      ["/limit type=send"] = "Give how many may run",
      ["/limit type=send&queue=mail&concurrency=1"] = "give exactly one",
      ["/limit type=send&concurrency=1&colour=red"] = "unknown option",
      ["/weight limit_key=send&weight=0"] = "weight must be a whole number from 1",
    } do
      local response = site:post(form:match("(%S+) (%S+)"))
      assert.equal(400, response.status, form)
      assert.matches(problem, web.words(response.body), 1, true)
      assert.matches('value="send"', response.body)
    end
    assert.equal("", journal() .. db:psql("select kind from moonq.limits"))
  end)

  it("record the name that came with the token, which the audit shows", function()
    local guarded = web.start(db, "--token", "sesame")
    local as_ann = { Authorization = "Basic YW5uOnNlc2FtZQ==" } -- ann:sesame
    local cookie = guarded:get("/sign-in?token=sesame&name=%3Cb%3E+%C3%A9").headers["set-cookie"]
    guarded:post("/pause", "queue=mail", as_ann)
    guarded:post("/pause", "queue=mail", as_ann)
    guarded:post("/resume", "queue=mail", { Cookie = cookie:match("^[^;]*") })
    guarded:post("/weight", "limit_key=a&weight=2", { Authorization = "Bearer sesame" })
    assert.matches(
      "When weight limit_key=a weight=2 – %(no name%) .* resume queue=mail – <b> é .*"
        .. " pause queue=mail – ann %S+ [^=]*$",
      site:text("/audit")
    )
  end)

  it("are neither offered nor taken with --read-only", function()
    q:set_limit { type = "send", concurrency = 1, limit_key = "acme" }
    q:set_weight("acme", 2)
    q:enqueue("send", {}, { limit_key = "acme" })
    local reader = web.start(db, "--read-only")
    reader:shows("/tenants", "acme")
    assert.not_matches("/edit/", reader:body("/tenants") .. reader:body("/limits"))
    assert.equal(403, reader:get("/edit/limit").status)
    assert.equal(403, reader:post("/limit", "type=send&concurrency=9").status)
    assert.equal(403, reader:post("/weight", "limit_key=acme&weight=9").status)
  end)
end)
