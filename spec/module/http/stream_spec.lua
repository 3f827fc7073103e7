local free_port = require "spec.support.free_port"
local http = require "moonq.http"
local http_server = require "spec.support.http_server"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local stub_http = require "moonq.internal.testing.stub"
local uv = require "luv"

uv.os_setenv("no_proxy", "*")

local function streaming(body, fields)
  local reply = "{ stream = function(send, wait) %s end, %s }"
  return http_server.replying(reply:format(body, fields or ""))
end

local function open(server, options)
  options = options or {}
  options.url = server.url
  return assert(http.stream(options))
end

local function all(iterator)
  local list = {}
  for item in iterator do
    table.insert(list, item)
  end
  return list
end

local function assert_raises(reason, pattern, iterator)
  local ok, problem = pcall(all, iterator)
  assert.is_false(ok)
  assert.same({ "http", reason }, { problem.code, problem.reason })
  assert.matches(pattern, problem.message)
  return problem
end

describe("http.stream", function()
  it("returns at the headers, and gives each piece before the next is sent", function()
    local server = streaming(
      [[wait() send("one") wait() send(request.json.word)]],
      [[status = 429, headers = { ["Retry-After"] = 7 }]]
    )
    local reply <close> = open(server, { json = { word = "two" } })
    assert.same({ 429, 7, server.url }, { reply.status, reply.retry_after, reply.url })
    local next_chunk = reply:chunks()
    server:release()
    assert.equal("one", next_chunk())
    server:release()
    assert.equal("two", next_chunk())
    assert.is_nil(next_chunk())
    assert.is_nil(next_chunk())
  end)

  it("passes over interim replies, and leaves its connection for the next request", function()
    local server = http_server.replying '{ body = request.number == 1 and "" or "hello" }'
    assert.same(
      {},
      all(open(server, { body = "a", headers = { Expect = "100-continue" } }):lines())
    )
    assert.same({ "hello" }, all(open(server):lines()))
    assert.equal(1, server:requests()[2].connection)
  end)

  it("follows a redirect without waiting for its body", function()
    local server = http_server.replying [[request.path == "/end" and { body = "here" }
      or { status = 307, headers = { Location = "end" }, stream = function(_, wait) wait() end }]]
    local reply <close> = open(server, { follow_redirects = true })
    assert.same({ server.url .. "/end", { "here" } }, { reply.url, all(reply:lines()) })
    server:wait_for_hangup(1)
  end)

  it("hangs up when it is closed, and can't then be read", function()
    local server = streaming [[send("a\nb\n") wait()]]
    local next_line
    do
      local reply <close> = open(server)
      next_line = reply:lines()
      assert.equal("a", next_line())
    end
    server:wait_for_hangup(1)
    assert.matches("has been closed", select(2, pcall(next_line)).message)
  end)

  it("fails as a request does until the headers have come", function()
    local silent = http_server.replying "{ hold = true }"
    local reply, message, reason = http.stream { url = silent.url, timeout = "50ms" }
    assert.same({ nil, "timeout" }, { reply, reason })
    assert.matches("nothing was sent or received for 50 ms", message)
    silent:wait_for_hangup(1)
    local _, problem = pcall(http.stream, { url = silent.url, to_file = "a" })
    assert.matches('^http.stream: unknown option "to_file"', problem.message)
  end)

  it("raises when the server stalls, and again at each later read", function()
    local server = streaming [[send("a\nb") wait()]]
    local url = server.url:gsub("//", "//user:secret@") .. "/secret?secret"
    local reply <close> = assert(http.stream { url = url, timeout = 0.5 })
    local next_line = reply:lines()
    assert.equal("a", next_line())
    local problem = assert_raises("timeout", "^GET http://127.0.0.1:%d+: timed out", next_line)
    assert.not_matches("secret", problem.message)
    assert.equal(problem, select(2, pcall(next_line)))
    server:wait_for_hangup(1)
  end)

  it("counts neither its whole length nor a slow reader as silence", function()
    local server =
      streaming [[for _ = 1, 12 do send("a") wait(0.05) end send("\n") wait() send("b")]]
    local reply <close> = open(server, { timeout = 0.5 })
    assert.equal(("a"):rep(12), reply:lines()())
    uv.sleep(600)
    server:release()
    assert.same({ "b" }, all(reply:lines()))
  end)

  it("gives the whole lines of a body that ends early, and then raises", function()
    for _, framing in ipairs { "", "length = 99" } do
      local reply <close> = open(streaming([[send("a\nhalf") return "cut"]], framing))
      assert.equal("a", reply:lines()())
      assert_raises("connection", "ended early", reply:lines())
    end
  end)

  it("takes half an event for a break, where only the connection ends the body", function()
    local body = [[send("data: a\n\n" .. request.json)]]
    local unframed, chunked = streaming(body, "unframed = true"), streaming(body)
    for _, half in ipairs { "da", "data: b\n", "event: b\n" } do
      local next_event = open(unframed, { json = half }):events()
      assert.equal("a", next_event().data)
      assert_raises("connection", "in the middle of an event", next_event)
      assert.equal(1, #all(open(chunked, { json = half }):events()))
    end
    assert.equal(1, #all(open(unframed, { json = ": bye" }):events()))
  end)

  it("refuses an endless line or event, and a body over a max_body that was given", function()
    local server = streaming [[while true do send(request.json:rep(9000)) end]]
    local line = open(server, { json = "x" })
    assert_raises("too_large", "a line is over max_line, 4194304 bytes", line:lines())
    local event = open(server, { json = "data\n", max_line = "10kB" })
    assert_raises("too_large", "an event is over max_line, 10240 bytes", event:events())
    local body = open(server, { json = "x", max_body = "1MB" })
    assert_raises("too_large", "over max_body, 1048576 bytes", body:chunks())
    for connection = 1, 3 do
      server:wait_for_hangup(connection)
    end
  end)

  it("holds little of a body that is not being read, and loses none of it", function()
    local lines = {}
    for i = 1, 100000 do
      lines[i] = ("%d %s\n"):format(i, ("x"):rep(200))
    end
    local text = table.concat(lines)
    local dir = scratch { plain = text }
    process.output { "gzip", "-1", "--keep", dir .. "/plain" }
    local other = http_server.replying "{ delay = 0.01 }"
    for name, coding in pairs { plain = "identity", ["plain.gz"] = "gzip" } do
      local send = ("send(io.open(%q):read('a'))"):format(dir .. "/" .. name)
      local headers = ("headers = { ['Content-Encoding'] = %q }"):format(coding)
      local reply <close> = open(streaming(send, headers))
      local chunks, longest = {}, 0
      for chunk in reply:chunks() do
        table.insert(chunks, chunk)
        longest = math.max(longest, #chunk)
        if #chunks % 100 == 1 and #chunks < 1000 then
          assert(http.request { url = other.url }) -- which drives every transfer meanwhile
        end
      end
      assert.is_true(longest <= 32 << 10, longest)
      assert.is_true(table.concat(chunks) == text)
    end
  end)

  it("reads a body over TLS to its end, and one whose coding is unknown as it was sent", function()
    local text, address = ("0123456789"):rep(50000), "127.0.0.1:" .. free_port()
    local dir = scratch { text = text }
    local script = [[
      openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -keyout key -out ca
      exec openssl s_server -WWW -key key -cert ca -accept ]] .. address
    process.spawn({ "sh", "-c", script, cwd = dir }):wait_for("ACCEPT")
    local reply <close> = open(
      { url = "https://" .. address .. "/text" },
      { ca_file = dir .. "/ca" }
    )
    assert.is_true(table.concat(all(reply:chunks())) == text)
    local odd = http_server.replying '{ headers = { ["Content-Encoding"] = "utf-8" }, body = "a" }'
    assert.same({ "a" }, all(open(odd):chunks()))
  end)
end)

describe("a stream's text", function()
  local function read(method, chunks, max_line)
    local _ <close> = stub_http { chunks = chunks }
    local reply <close> = open({ url = "http://localhost" }, { max_line = max_line })
    return all(reply[method](reply))
  end

  -- Whole, split in two at each byte, and one byte at a time.
  local function assert_reads(expected, method, body)
    for at = 0, #body do
      assert.same(expected, read(method, { body:sub(1, at), body:sub(at + 1) }), at)
    end
    assert.same(expected, read(method, all(body:gmatch("."))))
  end

  local function message(data, id)
    return { event = "message", data = data, id = id }
  end

  it("has the same lines whatever ends them, and wherever it is split", function()
    assert_reads({ "a", "", "é", "", "c", "d" }, "lines", "\u{FEFF}a\r\n\r\né\r\rc\nd")
    assert_reads({ "a", "b" }, "lines", "\xff\xfea\0\r\0\n\0b\0\r\0\n\0")
    assert_reads({ "\u{FEFF}", "\0\xff" }, "lines", "\u{FEFF}\u{FEFF}\n\0\xff\n")
    assert_reads({ "\xef\xbb" }, "lines", "\xef\xbb")
    assert_reads({}, "lines", "")
  end)

  it("may have lines and events of exactly max_line", function()
    assert.same({ "abc", "def" }, read("lines", { "abc\r\nd", "ef" }, 3))
    assert.is_false((pcall(read, "lines", { "a\nabcd\n" }, 3)))
    local chunks = { "data:abc\ndata:d\ndata:e", "f\n\n" }
    assert.same({ message("abc\nd\nef") }, read("events", chunks, 8))
  end)

  it("gives events as the HTML standard reads them", function()
    for _, ending in ipairs { "\n", "\r", "\r\n" } do
      local body =
        "\u{FEFF}data: one\n: note\ndata:  two: 2\n\nevent: add\nid: 7\ndata:é\n\ndata: b\n\n"
      local expected =
        { message("one\n two: 2"), { event = "add", data = "é", id = "7" }, message("b", "7") }
      assert_reads(expected, "events", (body:gsub("\n", ending)))
    end
    for body, expected in pairs {
      ["data\n\ndata\ndata\n\ndata:"] = { message(""), message("\n") },
      ["event: lost\n\n\ndata: a\n\n"] = { message("a") },
      ["event: a\nevent:\ndata: a\n\n"] = { message("a") },
      ["id: 1\n\nid: 2\0\ndata: a\n\nid\ndata: b\n\n"] = { message("a", "1"), message("b") },
      ["Data: a\n data: b\ndata : c\nretry: 5\n\u{FEFF}data: d\n\n"] = {},
      ["data:\ta\0\xffé \n\n"] = { message("\ta\0\u{FFFD}é ") },
      ["data: unfinished\n"] = {},
    } do
      assert_reads(expected, "events", body)
    end
  end)

  it("gives an event that ends in a carriage return without waiting for more", function()
    local reply <close> = open(streaming [[send("data: a\r\r") wait()]])
    assert.equal("a", reply:events()().data)
  end)

  it("refuses chunks after lines, which may have read ahead, and a call without a colon", function()
    local _ <close> = stub_http { body = "a\nb\n" }
    local reply <close> = open { url = "http://localhost" }
    assert.equal("a", reply:lines()())
    assert.matches("chunks can't follow", select(2, pcall(reply:chunks())).message)
    assert.matches("with a colon", select(2, pcall(reply.lines)).message)
  end)
end)

describe("a stub's chunks", function()
  local url = "http://localhost"

  local function breaking()
    local pieces = { "a\n", "b" }
    return {
      chunks = function()
        if pieces[1] then
          return table.remove(pieces, 1)
        end
        return nil, "stalled", "timeout"
      end,
    }
  end

  it("can fail halfway", function()
    local _ <close> = stub_http(breaking)
    local reply <close> = open { url = url }
    assert.equal("a", reply:lines()())
    assert_raises("timeout", "GET http://localhost: stalled", reply:lines())
    assert.same({ "timeout", 200 }, { select(3, http.request { url = url }) })
  end)

  it("are joined for a request, and can't be given with a body", function()
    local _ <close> = stub_http { chunks = { "a", "", "b" } }
    assert.equal("ab", http.request({ url = url }).body)
    assert.same({ "a", "b" }, all(open({ url = url }):chunks()))
    assert.matches("without body", select(2, pcall(stub_http, { chunks = {}, body = "" })).message)
  end)
end)
