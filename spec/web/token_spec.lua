local database = require "spec.support.database"
local host = require "spec.support.host"
local http = require "moonq.http"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"
local web = require "spec.support.web"

describe("a dashboard that was given no token", function()
  local db, id, site

  setup(function()
    db = database.create()
    id = host.connect(db):enqueue("invoice", { iban = "a secret" })
    site = web.start(db, { with_defaults = true })
  end)

  local function token_of(one)
    return one.printed:match("token=(%x+)")
  end

  local function sign_in(link, headers)
    local response = assert(http.request { url = link, headers = headers })
    return response.headers["set-cookie"], response
  end

  it("gives nothing to whoever can merely reach its port", function()
    for _, path in ipairs { "/", "/tasks", "/tasks/" .. id, "/api/tasks/" .. id, "/sign-in" } do
      local response = site:get(path)
      assert.equal(401, response.status, path)
      assert.matches("Open the link", response.body)
      assert.not_matches(token_of(site), response.body)
    end
    assert.equal(401, site:post("/pause", "queue=default").status)
  end)

  it("prints a link that signs a browser in, under one name", function()
    local cookie, response = sign_in(site.printed)
    assert.same({ 303, "/" }, { response.status, response.headers.location })
    local name = "name=" .. process.output { "id", "-un" } .. "&"
    assert.matches(name, cookie, 1, true)
    assert.matches("; Path=/; HttpOnly; SameSite=Lax$", cookie)
    assert.not_matches(token_of(site), cookie)
    local function status_with(text)
      return site:get("/api/tasks/" .. id, { Cookie = "other=1; " .. text:match("^[^;]*") }).status
    end
    assert.equal(200, status_with(cookie))
    assert.equal(401, status_with((cookie:gsub("name=", "name=not"))))
    assert.equal(200, status_with((sign_in(site.printed:gsub("name=[^&]*&", "") .. ""))))
    assert.is_nil((sign_in(site.printed .. "0")))
    assert.matches("; Secure$", (sign_in(site.printed, { ["X-Forwarded-Proto"] = "https" })))
    assert.equal(200, site:get("/", { Authorization = "Bearer " .. token_of(site) }).status)
  end)

  it("leaves /metrics open, but only under a loopback name", function()
    assert.equal(1, site:metrics().moonq_database_up)
    assert.equal(401, site:get("/metrics", { Host = "example.com" }).status)
  end)

  it("makes a new one at each start, unless it has a private file to keep it in", function()
    local path = scratch() .. "/token"
    local first = web.start(db, "--token-file", path)
    assert.equal(32, #token_of(first))
    assert.not_equal(token_of(site), token_of(first))
    assert.equal(token_of(first), token_of(web.start(db, "--token-file", path)))
    assert.equal(tonumber("600", 8), uv.fs_stat(path).mode & tonumber("777", 8))

    scratch.write(path, "my notes")
    local refused = process.run {
      process.MOONQ,
      "web",
      "--database",
      db.url,
      "--listen",
      "0",
      "--token-file",
      path,
    }
    assert.matches("holds something else", refused.stderr)
    assert.equal("my notes", scratch.read(path))
  end)

  it("differs from one that was given a token, which it never prints", function()
    local given = web.start(db, "--token", "sesame")
    assert.equal(given.url .. "/", given.printed)
    assert.equal(401, given:get("/metrics").status)
  end)
end)
