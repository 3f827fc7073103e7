local database = require "spec.support.database"
local eventually = require "spec.support.eventually"
local host = require "spec.support.host"
local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local socket = require "socket"
local web = require "spec.support.web"

local PAGES = {
  "/",
  "/queues",
  "/types",
  "/tenants",
  "/tasks",
  "/failures",
  "/signals",
  "/workers",
  "/schedules",
  "/limits",
  "/audit",
}

describe("moonq web", function()
  local db, q

  setup(function()
    db = database.create()
    q = host.connect(db)
  end)

  local function refusal(...)
    local child = process.run { process.MOONQ, "web", "--database", db.url, ... }
    return child.code, child.stderr
  end

  local function connect(site)
    local client = assert(socket.connect("127.0.0.1", site.port))
    client:settimeout(20)
    return client
  end

  for _, signal in ipairs { "TERM", "INT" } do
    it("stops cleanly at SIG" .. signal .. ", with a client still connected", function()
      local site = web.start(db)
      local client = connect(site)
      client:send("GET / HTTP/1.1\r\n")
      assert.equal("ok\n", site:body("/healthz"))
      site.process:signal(signal)
      assert.same({ 0, "" }, { site.process:wait(), site.process.stderr })
      client:close()
    end)
  end

  it("says why it can't start", function()
    local code, message = refusal("--listen", tostring(web.start(db).port))
    assert.equal(1, code)
    assert.matches("cannot listen on %d+: Address already in use", message)
    code, message = refusal("--listen", "0.0.0.0:0", "--no-token")
    assert.equal(2, code)
    assert.matches("leave out --no-token", message, 1, true)
    code, message = refusal("--token", "sesame", "--no-token")
    assert.equal(2, code)
    assert.matches("give only one of", message)
    code, message = refusal("--prefix", "/a b")
    assert.equal(2, code)
    assert.matches("must be a path like", message)
  end)

  it("answers only to loopback names with --no-token", function()
    local site = web.start(db)
    for name, status in pairs {
      ["localhost:8420"] = 200,
      ["[::1]:8420"] = 200,
      ["app.localhost"] = 200,
      ["example.com"] = 403,
      ["127.0.0.1.example.com"] = 403,
      ["notlocalhost"] = 403,
    } do
      assert.equal(status, site:get("/tasks", { Host = name }).status, name)
    end
  end)

  it("wants its token for everything but /healthz and its own files", function()
    local site = web.start(db, { env = { MOONQ_WEB_TOKEN = "sesame" } })
    for _, path in ipairs { "/metrics", "/api/tasks/1", "/none", table.unpack(PAGES) } do
      assert.equal(401, site:get(path).status, path)
    end
    assert.equal(401, site:post("/pause", "queue=mail").status)
    assert.matches("^Basic ", site:get("/").headers["www-authenticate"])
    for authorization, status in pairs {
      ["Bearer sesame"] = 200,
      ["Basic YW5uOnNlc2FtZQ=="] = 200, -- ann:sesame
      ["Basic c2VzYW1lOg=="] = 401, -- sesame:
      ["Bearer sesam"] = 401,
      ["sesame"] = 401,
    } do
      local headers = { Authorization = authorization, Host = "queue.example.com" }
      assert.equal(status, site:get("/", headers).status, authorization)
    end
    assert.equal("ok\n", site:body("/healthz"))
    assert.matches("<svg", site:body("/static/icon.svg"))
  end)

  it("takes a token that was read with its line break", function()
    local site = web.start(db, { env = { MOONQ_WEB_TOKEN = "sesame\r\n" } })
    assert.equal(200, site:get("/", { Authorization = "Bearer sesame" }).status)
  end)

  it("changes things only by a POST from its own pages", function()
    local site = web.start(db)
    local function paused()
      return db:psql("select queue from moonq._paused")
    end
    assert.equal(405, site:get("/pause?queue=mail").status)
    for _, headers in ipairs {
      { Origin = "http://example.com" },
      { Origin = "http://127.0.0.1:1" },
      { Origin = "null" },
      { ["Sec-Fetch-Site"] = "same-site" },
    } do
      assert.equal(403, site:post("/pause", "queue=mail", headers).status)
    end
    assert.equal("", paused())
    assert.equal(303, site:post("/pause", "queue=mail+%C3%A9", { Origin = site.url }).status)
    assert.equal("mail é", paused())
    local proxied = { Origin = "https://example.com", ["X-Forwarded-Host"] = "example.com" }
    assert.equal(303, site:post("/resume", "queue=mail+%C3%A9", proxied).status)
    assert.equal("", paused())
  end)

  it("sends the browser back only to its own pages", function()
    local site = web.start(db)
    for back, location in pairs {
      ["/tasks%3Fstatus%3Derror"] = "/tasks?did=resume&n=0&name=q&status=error",
      ["//example.com"] = "/?did=resume&n=0&name=q",
      ["https://example.com"] = "/?did=resume&n=0&name=q",
      ["/tasks%3Fa=%0D%0Ab"] = "/tasks?a=%0D%0Ab&did=resume&exact=true&n=0&name=q",
    } do
      assert.equal(location, site:post("/resume", "queue=q&back=" .. back).headers.location)
    end
  end)

  it("shows every page to a reader, and changes nothing with --read-only", function()
    local role, id = db:create_role(), q:enqueue("feed")
    db:psql(("select moonq.grant('%s', 'reader')"):format(role))
    local reader = { url = db:url_with { user = role } }
    local site = web.start(reader, "--read-only")
    site:shows("/queues", "feed")
    local paths = { "/metrics", "/tasks/" .. id, "/api/tasks/" .. id, table.unpack(PAGES) }
    for _, path in ipairs(paths) do
      assert.not_matches('method="post"', site:body(path))
    end
    assert.equal("", site.process.stderr)
    assert.equal(403, web.start(db, "--read-only"):post("/cancel", "id=" .. id).status)
    local writer = web.start(reader)
    assert.matches("Permission denied", writer:post("/cancel", "id=" .. id).body)
    assert.matches("grant%(role, 'admin'%)", web.words(writer:post("/pause", "queue=a").body))
    assert.equal("pending", q:get(id).status)
  end)

  it("keeps its links under its prefix, whether or not the proxy strips that", function()
    local site = web.start(db, "--prefix", "ops/queue/")
    assert.matches(":%d+/ops/queue$", site.url)
    for _, path in ipairs { "", table.unpack(PAGES) } do
      local links = 0
      for attribute, address in site:body(path):gmatch('(%l+)="([^"]*/[^"]*)"') do
        assert(attribute == "value" or address:find("^/ops/queue/"), address)
        links = links + 1
      end
      assert.is_true(links > 10)
    end
    site.url = "http://127.0.0.1:" .. site.port
    assert.matches(
      "^/ops/queue/queues%?",
      site:post("/resume", "queue=q&back=/queues").headers.location
    )
  end)

  it("tells a page from a prefix of the same name", function()
    local site = web.start(db, "--prefix", "/queues")
    site.url = "http://127.0.0.1:" .. site.port
    local passed_on = { ["/queues/"] = "Overview", ["/queues/queues"] = "Queues" }
    for _, pages in ipairs { passed_on, { ["/"] = "Overview", ["/queues"] = "Queues" } } do
      for path, title in pairs(pages) do
        assert.equal(title, site:body(path):match("<h1>(.-)</h1>"), path)
      end
    end
  end)

  it("forbids scripts, styles and frames from elsewhere, on error pages too", function()
    local site = web.start(db)
    for _, path in ipairs { "/", "/none", "/static/init.lua" } do
      local headers = site:get(path).headers
      assert.matches(
        "^default%-src 'none'.*frame%-ancestors 'none'",
        headers["content-security-policy"]
      )
      assert.equal("nosniff", headers["x-content-type-options"])
    end
  end)

  it("tells a browser that its copy of a file is still good", function()
    local site = web.start(db)
    local tag = site:get("/static/live.js").headers.etag
    assert.equal(304, site:get("/static/live.js", { ["If-None-Match"] = tag }).status)
    assert.equal(200, site:get("/static/frame.css", { ["If-None-Match"] = tag }).status)
  end)

  it("refuses a request that is too large, and goes on serving", function()
    local site = web.start(db)
    local function first_line(request)
      local client = connect(site)
      client:send(request)
      local line, problem = client:receive()
      client:close()
      return line or problem
    end
    local post = "POST /pause HTTP/1.1\r\nHost: localhost\r\n"
    assert.matches(" 413 ", first_line(post .. "Content-Length: 20000\r\n\r\n"))
    local chunk = "Transfer-Encoding: chunked\r\n\r\n4e20\r\n"
      .. ("x"):rep(20000)
      .. "\r\n0\r\n\r\n"
    assert.equal("closed", first_line(post .. chunk))
    assert.matches(" 414 ", first_line("GET /" .. ("x"):rep(32768 - 5)))
    assert.equal("ok\n", site:body("/healthz"))
  end)

  it("makes clients wait while it is full, and serves them afterwards", function()
    local site, idle = web.start(db), {}
    for i = 1, 256 do
      idle[i] = connect(site)
    end
    local late = connect(site)
    late:send("GET /healthz HTTP/1.0\r\n\r\n")
    late:settimeout(0.2)
    assert.equal("timeout", select(2, late:receive()))
    for _, client in ipairs(idle) do
      client:close()
    end
    late:settimeout(10)
    assert.matches(" 200 ", late:receive())
    late:close()
  end)

  it("explains an outage without the password, and recovers by itself", function()
    local own, server = database.create(), database.at(db, "postgres")
    local site = web.start { url = own:url_with { password = "hunter2" } }
    local allow = "alter database " .. own.name .. " allow_connections "
    server:psql(allow .. "false")
    server:psql(
      ("select pg_terminate_backend(pid, 9000) from pg_stat_activity where datname = '%s'"):format(
        own.name
      )
    )
    local page = site:get("/")
    assert.equal(503, page.status)
    assert.matches("The database is not available.*not currently accepting", web.words(page.body))
    assert.equal(503, site:get("/healthz").status)
    assert.equal(0, site:metrics().moonq_database_up)
    server:psql(allow .. "true")
    assert.equal("ok\n", site:body("/healthz"))
    own:psql("select moonq.enqueue('feed')")
    site:shows("/queues", "feed")
    assert.not_matches("hunter2", page.body .. site.process.stdout .. site.process.stderr)

    -- Dropping it would lock each table, and could deadlock with the dashboard's own reading.
    own:psql("alter schema moonq rename to gone")
    assert.matches("moonq migrate", site:get("/tasks").body)
    assert.equal(503, site:get("/healthz").status)
  end)

  it("serves others, and stops, while a request waits for a silent database", function()
    local link = proxy.start(db)
    local site = web.start(link)
    link:lose_reply("schedules s", "hang")
    local client = connect(site)
    client:send("GET /schedules HTTP/1.0\r\nHost: localhost\r\n\r\n")
    link:wait_for_lost_reply()
    eventually(function()
      return site:body("/healthz")
    end)
    site.process:signal("TERM")
    assert.equal(0, site.process:wait())
    client:close()
  end)
end)
