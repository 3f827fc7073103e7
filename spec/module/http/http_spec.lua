local cleanup = require "spec.support.cleanup"
local free_port = require "spec.support.free_port"
local http = require "moonq.http"
local http_server = require "spec.support.http_server"
local loop = require "moonq.internal.async.loop"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local transport = require "moonq.internal.http.transport"
local uv = require "luv"

uv.os_setenv("no_proxy", "*")

local replying = http_server.replying

-- A server that answers /STATUS?TARGET with that redirect.
local function redirecting()
  return http_server.start [[
    return function(request)
      local status, target = request.path:match("^/(%d+)%?(.*)")
      return { status = tonumber(status or 200), headers = { location = target } }
    end
  ]]
end

local function assert_fails(reason, pattern, request)
  local response, message, actual = http.request(request)
  assert.is_nil(response)
  assert.matches(pattern, message)
  assert.equal(reason, actual)
end

describe("moonq.http", function()
  it("sends a request and returns the response, whatever its status", function()
    local server = replying '{ status = 404, headers = { ["X-Id"] = " 7 " }, body = request.body }'
    local url, body = server.url .. "/a?b=1", ("\0\255\r\n"):rep(300000)
    local headers = { ["X-Count"] = 3, ["X-Empty"] = "" }
    local response = http.request { method = "put", url = url, headers = headers, body = body }
    assert.same({ 404, "7", url }, { response.status, response.headers["x-id"], response.url })
    assert.is_true(response.body == body)
    local seen = server:requests()[1]
    assert.same({ "PUT", "/a?b=1" }, { seen.method, seen.path })
    assert.same({ "3", "" }, { seen.headers["x-count"], seen.headers["x-empty"] })
    assert.is_nil(seen.headers["content-type"] or seen.headers.expect)
  end)

  it("chooses the method and headers that suit the body, on one connection", function()
    local server = replying '{ body = "hello" }'
    assert.equal("hello", http.request({ url = server.url }).body)
    assert.equal("", http.request({ url = server.url, method = "HEAD" }).body)
    assert(http.request { url = server.url, json = { id = math.maxinteger } })
    assert(http.request { url = server.url, method = "POST" })
    local get, head, post, empty = table.unpack(server:requests())
    assert.same({ "GET", "HEAD", "POST" }, { get.method, head.method, post.method })
    assert.equal('{"id":9223372036854775807}', post.body)
    assert.equal("application/json", post.headers["content-type"])
    assert.equal("0", empty.headers["content-length"])
    assert.equal(1, empty.connection)
  end)

  it("reads interim replies, repeated headers and chunks", function()
    local server = replying [[{ raw = table.concat({
      "HTTP/1.1 103 Early", "Link: early", "",
      "HTTP/1.1 200 OK", "Vary: a", "VARY: b", "Set-Cookie: c", "Set-Cookie: d",
      "Transfer-Encoding: chunked", "", "2", "he", "3", "llo", "0", "", "" }, "\r\n") }]]
    local response = assert(http.request { url = server.url })
    assert.equal("hello", response.body)
    assert.same(
      { vary = "a, b", ["set-cookie"] = "c\nd", ["transfer-encoding"] = "chunked" },
      response.headers
    )
  end)

  it("raises for a bad option, without sending anything or showing a secret", function()
    local server = http_server.start()
    for pattern, request in pairs {
      ['did you mean "timeout"'] = { timout = 1 },
      ["timeout must be more than 0"] = { timeout = 0 },
      ["method must be"] = { method = "GET / HTTP/1.1\r\n" },
      ["header A has a line break"] = { headers = { A = "secret\r\nB: 1" } },
      ["header B has a line break"] = { headers = { B = "secret\n" } },
      ["header C has a line break or another"] = { headers = { C = "secret\0" } },
      ["header D must be a string"] = { headers = { D = true } },
      ["header e is given twice"] = { headers = { E = 1, e = 2 } },
      ["no space or : in a name"] = { headers = { ["A\nB"] = "secret" } },
      ["headers must be like"] = { headers = { "A: secret" } },
      ["leave out Content%-Length"] = { body = "ab", headers = { ["Content-Length"] = 1 } },
      ["body or json, not both"] = { body = "", json = false },
      ["json.f is a function"] = { json = { f = print } },
      ["HEAD request can't have a body"] = { method = "HEAD", body = "a" },
      ["url must be http://"] = { url = "file://" .. server.log },
      ["no space or control"] = { url = server.url .. "/secret\r\nA: 1" },
      ["http.request: URL"] = { url = server.url .. "x" },
    } do
      request.url = request.url or server.url
      local ok, problem = pcall(http.request, request)
      assert.is_false(ok, pattern)
      assert.equal("invalid", problem.code)
      assert.matches(pattern, problem.message)
      assert.not_matches("secret", problem.message)
    end
    assert.same({}, server:requests())
  end)

  it("returns nil and a message when the reply is cut short or the server has gone", function()
    local server = replying [[{ raw = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc" }]]
    assert_fails("connection", "6 bytes", { url = server.url })
    server:stop()
    local url = server.url:gsub("//", "//user:secret@") .. "/secret"
    assert_fails("connection", "^GET http://127.0.0.1:%d+: .*onnect", { url = url })
  end)

  it("gives up at its timeout", function()
    local server = replying "{ hold = true }"
    assert_fails("timeout", "timed out", { url = server.url, timeout = "50ms" })
  end)

  it("takes a body up to max_body, counted after decompression", function()
    local zipped = process.output { "gzip", stdin = ("x"):rep(5000) }
    local server =
      replying(("{ headers = { [%q] = 'gzip' }, body = %q }"):format("content-encoding", zipped))
    assert.equal(("x"):rep(5000), http.request({ url = server.url, max_body = 5000 }).body)
    assert_fails("too_large", "over max_body, 4999 bytes", { url = server.url, max_body = 4999 })
  end)

  it("gives the status of a response that fails after it has begun", function()
    local server = replying '{ status = 201, body = ("x"):rep(5000) }'
    assert.same(
      { "too_large", 201 },
      { select(3, http.request { url = server.url, max_body = 9 }) }
    )
    local broken = replying [[{ raw = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab" }]]
    assert.same({ "connection", 200 }, { select(3, http.request { url = broken.url }) })
    local silent = replying '{ raw = "" }'
    assert.same({ "connection" }, { select(3, http.request { url = silent.url }) })
  end)

  it("limits the body and the headers by default", function()
    local large = replying '{ body = ("x"):rep((16 << 20) + 1) }'
    assert_fails("too_large", "over max_body", { url = large.url })
    local wordy = replying [[{ raw = "HTTP/1.1 200 OK\r\n" .. ("A: bcdef\r\n"):rep(27000) }]]
    assert_fails("too_large", "bytes of headers", { url = wordy.url })
  end)

  it("calls one header that is too long too large", function()
    local server = replying '{ headers = { a = ("x"):rep(120000) } }'
    assert_fails("too_large", "over 102400 in one", { url = server.url })
  end)

  it("gives the response if it doesn't know the body's coding, and repeats no POST", function()
    local server = replying '{ headers = { ["Content-Encoding"] = request.json }, body = "hello" }'
    for i, coding in ipairs { "utf-8", "identity, AMZ-1.0", "gzip2" } do
      local response = assert(http.request { url = server.url, json = coding })
      assert.same({ 200, coding }, { response.status, response.headers["content-encoding"] })
      assert.equal(i, #server:requests())
    end
    assert.equal("hello", http.request({ url = server.url, method = "GET", json = "utf-8" }).body)
    assert_fails("connection", "POST", { url = server.url, json = "GZip" })
  end)

  it("sends an international host name in its ASCII form, whatever the locale", function()
    local proxy = replying "{ body = request.headers.host }"
    local script = [[
      local _, response = pcall(require("moonq.http").request, { url = "http://Bücher.example/" })
      print(response.body or response.message)]]
    local env = { http_proxy = proxy.url, no_proxy = false, NO_PROXY = false, LC_ALL = "C" }
    local output = process.output { process.LUA, "-e", script, env = env }
    if require("moonq.internal.curl").has_idn then
      assert.equal("xn--bcher-kva.example", output:lower())
    else
      assert.matches("lacks international host names", output)
    end
  end)

  it("reads Retry-After as seconds, or as a date in any of HTTP's formats", function()
    local server = replying "{ headers = request.json }"
    local function retry_after(text, date)
      local headers = { ["Retry-After"] = text, Date = date }
      return http.request({ url = server.url, json = headers }).retry_after
    end
    for text, seconds in pairs {
      ["120"] = 120,
      [("9"):rep(30)] = 365 * 86400,
      ["Fri, 01 Mar 2024 00:00:30 GMT"] = 86400 + 90,
      ["Friday, 01-Mar-24 00:00:30 GMT"] = 86400 + 90,
      ["Fri Mar  1 00:00:30 2024"] = 86400 + 90,
      ["Sun, 31 Dec 2023 23:59:59 GMT"] = 0,
      ["Fri, 01 Foo 2024 00:00:30 GMT"] = false,
      ["-5"] = false,
      ["soon"] = false,
    } do
      assert.equal(seconds or nil, retry_after(text, "Wed, 28 Feb 2024 23:59:00 GMT"), text)
    end
    assert.near(3600, retry_after(os.date("!%a, %d %b %Y %H:%M:%S GMT", os.time() + 3600)), 60)
  end)

  it("verifies the server's certificate and its name", function()
    local dir, port = scratch(), free_port()
    local function openssl(arguments)
      return process.spawn { "sh", "-c", "exec openssl " .. arguments, cwd = dir }
    end
    local function start(name, address)
      local make =
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
      openssl(("%s -addext subjectAltName=%s -keyout key -out ca"):format(make, name)):wait()
      openssl("s_server -www -key key -cert ca -accept " .. address):wait_for("ACCEPT")
      return "https://" .. address
    end
    local url, ca_file = start("IP:127.0.0.1", "127.0.0.1:" .. port), dir .. "/ca"
    assert.equal(200, assert(http.request { url = url, ca_file = ca_file }).status)
    assert_fails("tls", "certificate", { url = url })
    url = start("DNS:other.invalid", "127.0.0.1:" .. free_port())
    assert_fails("tls", "name", { url = url, ca_file = ca_file })
  end)

  it("loads libcurl only when it first sends a request", function()
    local script = 'require "moonq.http" print(package.loaded["moonq.internal.curl"])'
    assert.equal("nil", process.output { process.LUA, "-e", script })
  end)
end)

describe("a redirect", function()
  it("is followed only when asked", function()
    local server = redirecting()
    local url = server.url .. "/302?/end"
    assert.equal(302, http.request({ url = url }).status)
    assert.equal(1, #server:requests())
    local response = assert(http.request { url = url, follow_redirects = true })
    assert.same({ 200, server.url .. "/end" }, { response.status, response.url })
  end)

  it("is followed though its target has spaces, and keeps the escapes that it has", function()
    local server =
      replying "{ status = request.json and 302, headers = { location = request.json } }"
    for _, start in ipairs { "/files/", "files/", server.url .. "/files/" } do
      local request = { url = server.url, json = start .. "a b%2Fc?d=e f", follow_redirects = true }
      assert.equal(server.url .. "/files/a%20b%2Fc?d=e+f", assert(http.request(request)).url)
      assert.equal("/files/a%20b%2Fc?d=e+f", table.remove(server:requests()).path)
    end
  end)

  it("keeps a POST only for 307 and 308", function()
    local server = redirecting()
    for status, kept in pairs {
      [301] = false,
      [302] = false,
      [303] = false,
      [307] = true,
      [308] = true,
    } do
      local url = ("%s/%d?/end"):format(server.url, status)
      assert(http.request { url = url, body = "a", follow_redirects = true })
      local last = table.remove(server:requests())
      assert.same(kept and { "POST", "a" } or { "GET", "" }, { last.method, last.body })
    end
  end)

  it("takes no secret header to another origin", function()
    local first, second = redirecting(), http_server.start()
    local url = first.url .. "/307?/307?" .. second.url
    local headers = { ["X-Api-Key"] = "secret", Accept = "text/csv" }
    assert(http.request { url = url, headers = headers, follow_redirects = true })
    assert.equal("secret", first:requests()[2].headers["x-api-key"])
    assert.is_nil(second:requests()[1].headers["x-api-key"])
    assert.equal("text/csv", second:requests()[1].headers.accept)
  end)

  it("fails if it leaves HTTP, or never ends", function()
    local server = redirecting()
    local url = server.url .. "/302?file://" .. server.log
    assert_fails("redirect", "not HTTP", { url = url, follow_redirects = true })
    url = server.url .. ("/302?"):rep(11) .. "/end"
    assert_fails("redirect", "more than 10", { url = url, follow_redirects = true })
  end)

  it("shares one timeout with those before it", function()
    local server = replying '{ status = 302, headers = { location = "/" }, delay = 0.05 }'
    assert_fails(
      "timeout",
      "timed out",
      { url = server.url, follow_redirects = true, timeout = 0.2 }
    )
  end)
end)

describe("public_only", function()
  local REFUSED = "127.0.0.1 is not a public address"

  it("refuses a private address however it is spelt, even with a connection open", function()
    local server = http_server.start()
    assert(http.request { url = server.url })
    for _, host in ipairs { "127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]" } do
      local url = ("http://%s:%d"):format(host, server.port)
      assert_fails("private", REFUSED, { url = url, public_only = true })
    end
    assert.equal(1, #server:requests())
  end)

  it("holds after a redirect", function()
    local server, send = http_server.start(), transport.send
    cleanup.defer(function()
      transport.send = send
    end)
    function transport.send(request)
      if request.url:find("/public$") then
        return { status = 302, headers = {}, body = "", location = server.url }
      end
      return send(request)
    end
    local request = { url = server.url .. "/public", public_only = true, follow_redirects = true }
    assert_fails("private", REFUSED, request)
    assert.same({}, server:requests())
  end)

  it("ignores the proxy that other requests use", function()
    local server, proxy = http_server.start(), replying '{ body = "proxied" }'
    local function run(http_proxy, public_only)
      local script = [[
        local response, _, reason = require("moonq.http").request { url = %q, public_only = %s }
        print(response and response.body or reason)]]
      local env = { http_proxy = http_proxy, no_proxy = false, NO_PROXY = false }
      return process.output { process.LUA, "-e", script:format(server.url, public_only), env = env }
    end
    assert.equal("proxied", run(proxy.url, false))
    local unusable = proxy.url:gsub("^http", "unknown")
    assert.equal("connection", run(unusable, false))
    assert.equal("private", run(unusable, true))
  end)

  it("knows where each private range begins and ends", function()
    local refusal = require("moonq.internal.curl").refusal
    local private = [[
      0.0.0.0 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.255.255.255 168.63.129.16
      169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.1 192.0.2.1 192.88.99.1
      192.168.0.1 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.0 255.255.255.255
      :: ::1 ::8.8.8.8 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:1ff::1
      2001:db8::1 2002:a00:1::1 3fff::1 fc00::1 fdff::1 fe80::1 fe80::1%lo fec0::1 ff02::1 text]]
    local public = [[
      1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 169.255.0.0
      172.15.255.255 172.32.0.0 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255
      ::ffff:8.8.8.8 64:ff9b::8.8.8.8 2001:200::1 2001:db9::1 2606:4700::1]]
    for list, expected in pairs { [private] = false, [public] = true } do
      for address in list:gmatch("%S+") do
        assert.equal(expected, not refusal(address, true), address)
      end
    end
  end)
end)

-- No request is sent here. `refusal` is what judges each address before a connection is opened.
describe("a link-local address", function()
  local curl = require "moonq.internal.curl"

  it("is refused unless public_only is false, and its neighbours are not", function()
    local refused = [[
      169.254.0.0 169.254.169.254 169.254.255.255 ::ffff:169.254.0.1 64:ff9b::169.254.0.1
      fe80:: fe80::1%eth0 febf:ffff::1 100.100.100.200 fd00:ec2::254 fd00:ec2::23 fd20:ce::254]]
    local allowed = [[
      169.253.255.255 169.255.0.0 127.0.0.1 10.0.0.1 8.8.8.8 ::1 ::ffff:10.0.0.1 fe7f::1 fec0::1
      100.100.100.201 fd00::1 fd00:ec3::254 fd20:ce::255 2606:4700::1 localhost]]
    for address in refused:gmatch("%S+") do
      assert.matches("link%-local .* public_only = false allows it", curl.refusal(address))
      assert.matches("not a public address", curl.refusal(address, true))
      assert.is_nil((curl.refusal(address, false)), address)
    end
    for address in allowed:gmatch("%S+") do
      assert.is_nil((curl.refusal(address)), address)
    end
  end)

  it("is known in a URL however it is spelt, since a proxy would hide it", function()
    for _, host in ipairs { "169.254.0.1", "2851995649", "0xa9.0xfe.1", "a:b@169.254.0.1:80" } do
      assert.equal("169.254.0.1", curl.host_of("http://" .. host .. "/"))
    end
    assert.equal("fe80::1", curl.host_of("http://[fe80::1%25eth0]/"))
  end)
end)

describe("a request in a fiber", function()
  local function loop_until(is_done)
    local ticker = loop.spawn(function()
      for _ = 1, 3000 do
        loop.sleep(0.01)
      end
      error("the fibers never got that far")
    end)
    while not is_done() do
      loop.pass()
    end
    loop.drop(ticker)
  end

  -- Starts `count` requests, and returns their fibers and bodies once the server holds them all.
  local function start_held(server, count)
    local fibers, bodies = {}, { count = 0 }
    for i = 1, count do
      fibers[i] = loop.spawn(function()
        bodies[i] = assert(http.request { url = server.url .. "/" .. i }).body
        bodies.count = bodies.count + 1
      end)
    end
    loop_until(function()
      return select(2, scratch.read(server.log):gsub("\n", "")) == count
    end)
    return fibers, bodies
  end

  local function release(server, bodies, count)
    server:release()
    loop_until(function()
      return bodies.count == count
    end)
  end

  it("waits beside hundreds of others, and gets its own response", function()
    local server = replying "{ hold = true, body = request.path }"
    local _, bodies = start_held(server, 500)
    release(server, bodies, 500)
    for i = 1, 500 do
      assert.equal("/" .. i, bodies[i])
    end
  end)

  it("hangs up when the fiber is abandoned, and leaves its neighbour alone", function()
    local server = replying "{ hold = true, body = request.path }"
    local fibers, bodies = start_held(server, 2)
    loop.drop(fibers[1])
    assert(coroutine.close(fibers[1].thread))
    local a, b = table.unpack(server:requests())
    server:wait_for_hangup((a.path == "/1" and a or b).connection)
    release(server, bodies, 1)
    assert.same({ [2] = "/2", count = 1 }, bodies)
  end)

  it("is woken even if a blocking request reads its response", function()
    local server = replying "{ hold = true, body = request.path }"
    local _, bodies = start_held(server, 1)
    server:release()
    local blocking = coroutine.wrap(http.request)
    assert.equal(200, blocking({ url = replying("{ delay = 0.05 }").url }).status)
    release(server, bodies, 1)
    assert.equal("/1", bodies[1])
  end)
end)
