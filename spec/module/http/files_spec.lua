local core = require "moonq.core"
local http = require "moonq.http"
local http_server = require "spec.support.http_server"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local stub_http = require "moonq.internal.testing.stub"
local uv = require "luv"

uv.os_setenv("no_proxy", "*")

local replying = http_server.replying
local LARGE = [[{ stream = function(send) for _ = 1, 17 do send(("x"):rep(1 << 20)) end end }]]

local function assert_fails(reason, pattern, request)
  local response, message, actual = http.request(request)
  assert.same({ nil, reason }, { response, actual })
  assert.matches(pattern, message)
end

-- What this process has open, as a set. Those of earlier tests may close at any time, so a count
-- would not do.
local function open_files()
  local targets = {}
  for _, fd in ipairs(core.list_directory("/proc/self/fd")) do
    targets[uv.fs_readlink("/proc/self/fd/" .. fd) or "the listing itself"] = true
  end
  return targets
end

describe("to_file", function()
  local dir, path

  before_each(function()
    dir = scratch { file = "old" }
    path = dir .. "/file"
  end)

  local function assert_untouched()
    assert.same({ { "file" }, "old" }, { core.list_directory(dir), scratch.read(path) })
  end

  it("takes a body of any size, and replaces a file without widening its permissions", function()
    assert(uv.fs_chmod(path, tonumber("600", 8)))
    local server = replying(LARGE)
    local response = assert(http.request { url = server.url, to_file = path })
    assert.same({ 200, "" }, { response.status, response.body })
    assert.is_true(scratch.read(path) == ("x"):rep(17 << 20))
    assert.equal("100600", ("%o"):format(uv.fs_stat(path).mode))
    assert(http.request { url = replying("{ status = 204 }").url, to_file = dir .. "/new" })
    assert.same(
      { { "file", "new" }, "" },
      { core.list_directory(dir), scratch.read(dir .. "/new") }
    )
  end)

  it("gets only the body of a 2xx response, after any redirects", function()
    local server = replying [[{ status = tonumber(request.path:sub(2)), body = request.path,
      headers = { location = "/200" } }]]
    for _, status in ipairs { 302, 404, 503 } do
      local response = assert(http.request { url = server.url .. "/" .. status, to_file = path })
      assert.same({ status, "/" .. status }, { response.status, response.body })
      assert_untouched()
    end
    assert(http.request { url = server.url .. "/302", to_file = path, follow_redirects = true })
    assert.equal("/200", scratch.read(path))
    local wordy = replying '{ status = 500, body = ("x"):rep(17 << 20) }'
    assert_fails("too_large", "16777216 bytes", { url = wordy.url, to_file = path })
  end)

  it("leaves nothing after a break, a stall or a body over max_body", function()
    local server = replying [[{ stream = function(send, wait)
      send("part") return request.json or wait() end }]]
    assert_fails("connection", "ended early", { url = server.url, to_file = path, json = "cut" })
    local before = open_files()
    assert_fails("timeout", "nothing was sent", { url = server.url, to_file = path, timeout = 0.1 })
    assert_fails("too_large", "3 bytes", { url = server.url, to_file = path, max_body = 3 })
    assert_untouched()
    for target in pairs(open_files()) do
      assert.is_true(before[target], target .. " was left open")
    end
  end)

  it("may take longer than its timeout, while bytes keep coming", function()
    local server =
      replying [[{ stream = function(send, wait) for _ = 1, 12 do send("a") wait(0.05) end end }]]
    assert(http.request { url = server.url, to_file = path, timeout = 0.5 })
    assert.equal(("a"):rep(12), scratch.read(path))
  end)

  local function download(server)
    local script = [[print(select(2, require("moonq.http").request { url = %q, to_file = %q }))]]
    return script:format(server.url, path)
  end

  it("leaves nothing when the disk takes no more", function()
    local limited = [[trap '' XFSZ; ulimit -f 100; exec "$0" -e "$1"]]
    local output = process.output { "sh", "-c", limited, process.LUA, download(replying(LARGE)) }
    assert.matches("cannot write to_file: File too large\tfile\t200$", output)
    assert_untouched()
  end)

  it("shows nothing while it is written, and leaves nothing when its process is killed", function()
    local server = replying [[{ stream = function(send, wait)
      send(("x"):rep(16 << 20)) print("mostly taken") wait() end }]]
    local child = process.spawn { process.LUA, "-e", download(server) }
    server.process:wait_for("mostly taken")
    assert_untouched()
    child:signal("KILL")
    assert.equal(137, child:wait())
    assert_untouched()
  end)

  it("sends nothing if the file can't be made, and replaces only a regular file", function()
    local server = http_server.start()
    assert(uv.fs_symlink(path, dir .. "/link"))
    for name, pattern in pairs {
      ["/absent/file"] = "absent/: No such file",
      ["/file/file"] = "Not a directory",
      ["/link"] = "not a regular file",
      ["/"] = "not a regular file",
    } do
      assert_fails("file", "to_file: .*" .. pattern, { url = server.url, to_file = dir .. name })
    end
    assert.same({}, server:requests())
  end)

  it("is honoured by a stub, as body_file is", function()
    local stub <close> = stub_http(function(request, number)
      local chunks = { "new ", request.body }
      local function failing()
        return table.remove(chunks), not chunks[1] and "broken" or nil
      end
      return { status = number == 1 and 404 or 200, chunks = number == 2 and failing or chunks }
    end)
    local request = { url = "http://localhost", body_file = path, to_file = path }
    assert.equal("new old", http.request(request).body)
    assert_fails("connection", "broken", request)
    assert_untouched()
    assert.equal("", http.request(request).body)
    assert.same({ "new old", "POST" }, { scratch.read(path), stub.requests[3].method })
  end)
end)

describe("body_file", function()
  it("is sent with its length, again after a 307, and not after a 303", function()
    local body = ("\0\255\r\n"):rep(50000)
    local dir = scratch { file = body, empty = "" }
    local server =
      replying [[{ status = ({ 307, 303 })[request.number], body = request.length .. "",
      headers = { location = "/" } }]]
    local request = { url = server.url, body_file = dir .. "/file", follow_redirects = true }
    assert.equal(200, assert(http.request(request)).status)
    request.method = "PUT"
    local reply <close> = assert(http.stream(request))
    assert.equal("200000", reply:lines()())
    assert.equal("0", assert(http.request { url = server.url, body_file = dir .. "/empty" }).body)
    local first, second, third, put = table.unpack(server:requests())
    assert.same(
      { "POST", "POST", "GET", "PUT" },
      { first.method, second.method, third.method, put.method }
    )
    assert.is_true(first.body == body and second.body == body and third.body == "")
    assert.is_nil(first.headers.expect or first.headers["content-type"])
  end)

  it("is sent from its start again when a reused connection closes without a reply", function()
    local path = scratch { file = "whole" } .. "/file"
    local server = replying '{ raw = request.number == 2 and "" or nil, body = request.body }'
    assert(http.request { url = server.url })
    assert.equal("whole", assert(http.request { url = server.url, body_file = path }).body)
    assert.equal(3, #server:requests())
  end)

  it("fails if the file becomes shorter than was announced", function()
    local path = scratch { file = "whole" } .. "/file"
    local server = replying(([[{ status = 307, headers = { location = "/" },
      emptied = io.open(%q, "w") }]]):format(path))
    local request = { url = server.url, body_file = path, follow_redirects = true }
    assert_fails("file", "became shorter", request)
  end)

  it("sends nothing unless it is a regular file, and the only body", function()
    local server, dir = http_server.start(), scratch()
    process.output { "mkfifo", dir .. "/pipe" }
    assert_fails("file", "body_file: .*No such file", { url = server.url, body_file = dir .. "/a" })
    assert_fails("file", "not a regular file", { url = server.url, body_file = dir .. "/pipe" })
    for pattern, request in pairs {
      ["without body or json"] = { body_file = "a", json = 1 },
      ["leave out Content%-Length"] = { body_file = "a", headers = { ["Content-Length"] = 0 } },
      ["HEAD request"] = { to_file = "a", method = "HEAD" },
      ["to_file must be a file's path"] = { to_file = "a\0b" },
    } do
      request.url = server.url
      assert.matches(pattern, select(2, pcall(http.request, request)).message)
    end
    assert.same({}, server:requests())
  end)
end)
