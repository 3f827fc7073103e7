-- A download and an upload of 1 GB on loopback: by a handler that may take 32 MB, and by curl.
-- Each side times its own transfer, so that neither's start-up counts. Rates are in MB a second.
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local process = require "spec.support.process"
local scale = require "spec.bench.scale"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local transfers = {}

local MB = 1 << 20

local SERVER = [[
  local megabyte, count = ("0123456789abcdef"):rep(1 << 16), %d
  return function(request)
    return request.method == "GET" and { length = count << 20, stream = function(send)
      for _ = 1, count do
        send(megabyte)
      end
    end }
  end]]

local HANDLER = [[
  local http, now = require "moonq.http", require("moonq.core").now
  return { memory = "32MB", max_attempts = 1, run = function(task)
    local started_at = now()
    assert(assert(http.request(task.payload)).status == 200)
    return now() - started_at
  end }]]

local function by_moonq(db, request)
  db:migrate()
  local id = db.q:enqueue("transfer", request)
  host.drain(db, { transfer = HANDLER }, { env = { no_proxy = "*" } })
  local task = db.q:get(id)
  return assert(task.result, task.error)
end

local function by_curl(_, request)
  local command = { "curl", "-qsSf", "--noproxy", "*", "-w", "%{time_total}", request.url }
  table.insert(command, request.to_file and "--output" or "--upload-file")
  table.insert(command, request.to_file or request.body_file)
  command.timeout = 300
  return tonumber(process.output(command))
end

local function download(transfer)
  return function(db)
    local size, path = scale(1024), scratch() .. "/file"
    local server = http_server.start(SERVER:format(size))
    local seconds = transfer(db, { url = server.url .. "/file", to_file = path })
    assert(uv.fs_stat(path).size == size * MB, "the file is not whole")
    return { per_second = size / seconds }
  end
end

local function upload(transfer)
  return function(db)
    local size, path = scale(1024), scratch() .. "/file"
    local server = http_server.start(SERVER:format(size))
    process.output { "dd", "if=/dev/zero", "of=" .. path, "bs=1M", "count=" .. size, "conv=fsync" }
    local seconds = transfer(db, { url = server.url .. "/file", method = "PUT", body_file = path })
    assert(server:requests()[1].length == size * MB, "the server didn't get the whole file")
    return { per_second = size / seconds }
  end
end

transfers.download, transfers.curl_download = download(by_moonq), download(by_curl)
transfers.upload, transfers.curl_upload = upload(by_moonq), upload(by_curl)

return transfers
