local hmac_sha256 = require("moonq").hmac_sha256
local http = require "moonq.http"
local http_server = require "spec.support.http_server"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"
local uv = require "luv"

uv.os_setenv("no_proxy", "*")

local SECRET = "very/secret+1:2"

local function credentials(service)
  return { provider = "aws:amz:eu-west-1:" .. service, key = "KEY", secret = SECRET }
end

local function sha256(text)
  return process.output({ "sha256sum", stdin = text }):sub(1, 64)
end

local function bytes(hex)
  return (hex:gsub("..", function(pair)
    return string.char(tonumber(pair, 16))
  end))
end

-- Works the signature out from what arrived, as AWS does.
local function assert_signed(seen, service)
  local headers = seen.headers
  local scope, names, signature = headers.authorization:match(
    "^AWS4%-HMAC%-SHA256 Credential=KEY/(.-), SignedHeaders=(.-), Signature=(%x+)$"
  )
  assert.equal(
    ("%s/eu-west-1/%s/aws4_request"):format(headers["x-amz-date"]:sub(1, 8), service),
    scope
  )
  local path, query = seen.path:match("^([^?]*)%??(.*)")
  local lines, key = { seen.method, path, query }, "AWS4" .. SECRET
  for name in names:gmatch("[^;]+") do
    table.insert(lines, name .. ":" .. assert(headers[name], name .. " is signed, but not sent"))
  end
  local payload = headers["x-amz-content-sha256"] or sha256(seen.body)
  local canonical = ("%s\n\n%s\n%s"):format(table.concat(lines, "\n"), names, payload)
  for part in scope:gmatch("[^/]+") do
    key = bytes(hmac_sha256(key, part))
  end
  local text = ("AWS4-HMAC-SHA256\n%s\n%s\n%s"):format(
    headers["x-amz-date"],
    scope,
    sha256(canonical)
  )
  assert.equal(hmac_sha256(key, text), signature)
end

describe("aws_sigv4", function()
  it("signs a download, an upload and a stream as S3 expects", function()
    local server, path = http_server.replying '{ body = "hello" }', scratch() .. "/file"
    local url, s3 = server.url .. "/bucket/a%20b?a=1&b=2", credentials("s3")
    local token = { ["X-Amz-Security-Token"] = "token" }
    assert(http.request { url = url, aws_sigv4 = s3, to_file = path, headers = token })
    assert(http.request { url = url, aws_sigv4 = s3, body_file = path, method = "PUT" })
    local _ <close> = assert(http.stream { url = url, aws_sigv4 = s3 })
    for _, seen in ipairs(server:wait_for_requests(3)) do
      assert_signed(seen, "s3")
      assert.equal("UNSIGNED-PAYLOAD", seen.headers["x-amz-content-sha256"])
    end
    assert.not_matches("secret", scratch.read(server.log))
  end)

  it("signs the body for any other service", function()
    local server = http_server.start()
    for _, request in ipairs { { json = { 1 } }, { body = "a\0b" }, { method = "POST" }, {} } do
      request.url, request.aws_sigv4 = server.url .. "/", credentials("sqs")
      assert(http.request(request))
      local seen = table.remove(server:requests())
      assert.is_nil(seen.headers["x-amz-content-sha256"])
      assert_signed(seen, "sqs")
    end
  end)

  it("signs again after a redirect, but not for another origin", function()
    local other = http_server.start()
    local server = http_server.replying(([[{ status = 307,
      headers = { location = request.number == 1 and "/moved" or %q } }]]):format(other.url))
    assert(
      http.request { url = server.url, aws_sigv4 = credentials("s3"), follow_redirects = true }
    )
    assert_signed(server:requests()[2], "s3")
    assert.is_nil(other:requests()[1].headers.authorization)
  end)

  it("refuses bad credentials without showing them", function()
    local server, provider = http_server.start(), "aws:amz:eu-west-1:s3"
    for pattern, request in pairs {
      ["aws_sigv4 must be a table"] = { aws_sigv4 = "KEY:hush" },
      ["secret must be"] = { aws_sigv4 = { provider = provider, key = "KEY", secret = "hush\n" } },
      ["key must be"] = { aws_sigv4 = { provider = provider, key = "hush\r\nA: 1", secret = "s" } },
      ["provider must be"] = { aws_sigv4 = { provider = "hush/", key = "KEY", secret = "s" } },
      ["secret must be .* not nil"] = { aws_sigv4 = { provider = provider, key = "hush" } },
      ['unknown option "token"'] = { aws_sigv4 = { token = "hush" } },
      ["not both"] = { aws_sigv4 = credentials("s3"), headers = { Authorization = "hush" } },
      ["headers must be a table"] = { headers = "Authorization: hush" },
    } do
      request.url = server.url
      local _, problem = pcall(http.request, request)
      assert.matches(pattern, problem.message)
      assert.not_matches("hush", problem.message)
    end
    assert.same({}, server:requests())
  end)
end)
