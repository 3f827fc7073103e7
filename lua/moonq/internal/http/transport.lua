--- Sends one checked request through libcurl, which is loaded on first use.
--- To stub HTTP, replace `transport.send`: moonq.http looks it up for each request and redirect.
local check = require "moonq.internal.http.check"
local core = require "moonq.core"
local loop = require "moonq.internal.async.loop"

local transport = {}

---@class moonq.http.Reply
---@field status integer
---@field headers table<string, string> by lower-case name
---@field body? string unless it is a stream's
---@field source? moonq.http.Source a stream's body, which the caller must close
---@field location? string the absolute URL that a redirect leads to

--- `read` returns the next bytes; at the end nothing; on a failure nil, a message and a reason.
---@class moonq.http.Source
---@field read fun(): string?, string?, moonq.http.Reason?
---@field close fun()
---@field is_unframed? boolean it ends when the connection does, so a break looks like its end

---@class moonq.http.Pool
---@field curl any
---@field fd integer readable when the pool can advance
---@field waiters table<integer, moonq.Fiber> by the id of the transfer that each waits for
---@field driver? moonq.Fiber advances the pool for all the fibers that wait

---@class moonq.http.Transfer
---@field curl any
---@field id integer
---@field pool moonq.http.Pool
---@field longest_silence? number

---@type table<string, moonq.http.Pool>
local pools = {}
local last_id = 0

local function library()
  return require "moonq.internal.curl"
end

--- A connection is judged only when it is opened, so each value of `public_only` has its own.
---@param public_only? boolean
---@return moonq.http.Pool
local function pool_for(public_only)
  local key = tostring(public_only)
  if not pools[key] then
    local curl, fd = library().pool(public_only)
    pools[key] = { curl = curl, fd = fd, waiters = {} }
  end
  return pools[key]
end

---@param pool moonq.http.Pool
local function advance(pool)
  pool.curl:advance()
  for id in pool.curl.next_with_news, pool.curl do
    local waiter = pool.waiters[id]
    if waiter then
      pool.waiters[id] = nil
      loop.wake(waiter)
    end
  end
end

---@param pool moonq.http.Pool
local function ensure_driver(pool)
  if not pool.driver or coroutine.status(pool.driver.thread) == "dead" then
    pool.driver = loop.spawn(function()
      while next(pool.waiters) do
        loop.ready(pool.fd, "r")
        advance(pool)
      end
    end)
  end
end

---@param transfer moonq.http.Transfer
---@param fiber moonq.Fiber
---@param timeout? number
---@return boolean woken
local function park(transfer, fiber, timeout)
  local waiters = transfer.pool.waiters
  local _ <close> = setmetatable({}, {
    __close = function()
      waiters[transfer.id] = nil
    end,
  })
  waiters[transfer.id] = fiber
  ensure_driver(transfer.pool)
  return loop.park(timeout)
end

--- After a timeout it advances the pool too, so that bytes which came while this process was busy
--- are not taken for silence.
---@param transfer moonq.http.Transfer
---@param timeout? number
local function wait_for_news(transfer, timeout)
  local fiber = loop.fiber()
  if not fiber then
    loop.ready(transfer.pool.fd, "r", timeout)
  elseif park(transfer, fiber, timeout) then
    return
  end
  advance(transfer.pool)
end

--- Silence counts from the start of the wait at the earliest: a slow reader is not a silent server.
---@param transfer moonq.http.Transfer
---@param is_ready fun(curl: any): boolean
local function wait_until(transfer, is_ready)
  local curl, longest = transfer.curl, transfer.longest_silence
  local timeout = longest
  while not is_ready(curl) do
    if timeout and timeout <= 0 then
      return curl:time_out()
    end
    local waited_from = core.now()
    wait_for_news(transfer, timeout)
    timeout = timeout and math.max(timeout - (core.now() - waited_from), longest - curl:silence())
  end
end

--- To libcurl, "Name:" means to leave out a header of its own, and "Name;" is an empty one.
--- Version 7.88 would sign the headers that it leaves out, so a signed request keeps them.
---@param request moonq.http.Checked
---@return string[]
local function header_lines(request)
  local headers, lines = request.headers, {}
  for name, value in pairs(headers) do
    lines[#lines + 1] = name:gsub("%f[%w]%l", string.upper)
      .. (value:find("%S") and ": " .. value or ";")
  end
  if not request.aws_sigv4 then
    lines[#lines + 1] = not headers["expect"] and "Expect:" or nil
    lines[#lines + 1] = not headers["content-type"] and "Content-Type:" or nil
  end
  return lines
end

--- Joins a header's repeats with commas, or with line breaks for cookies, which hold commas.
---@param head string
---@return table<string, string>
local function parse_headers(head)
  local headers = {}
  for name, padded in head:gsub("\r?\n[ \t]+", " "):gmatch("\n([^:\r\n]+):[ \t]*([^\r\n]*)") do
    local key, value = name:lower(), padded:match("^.*%S") or ""
    local earlier = headers[key]
    headers[key] = earlier and earlier .. (key == "set-cookie" and "\n" or ", ") .. value or value
  end
  return headers
end

---@param url string the request's
---@param head string
---@return string? absolute the first Location, since `parse_headers` would join several
local function location_in(url, head)
  local start = head:lower():match("\nlocation:[ \t]*()%S")
  local location = start and head:match("^[^\r\n]*%S", start)
  return location and (library().resolve(url, location) or location)
end

--- What can be said against a request before it is sent. Its host is judged here as well as at the
--- socket, because through a proxy only the proxy's address is seen there.
---@param request moonq.http.Checked
---@return string? message
---@return "private"|"invalid"? reason
local function objection_to(request)
  if check.origin(request.url):find("[\128-\255]") and not library().has_idn then
    return "this libcurl lacks international host names: use the xn-- form", "invalid"
  elseif request.public_only == nil then
    return library().refusal(library().host_of(request.url) or ""), "private"
  end
end

---@param request moonq.http.Checked
---@return moonq.http.Transfer
local function start(request)
  local pool = pool_for(request.public_only)
  last_id = last_id + 1
  return {
    curl = pool.curl:start(last_id, request, header_lines(request)),
    id = last_id,
    pool = pool,
    longest_silence = request.measures_silence and request.timeout or nil,
  }
end

---@param transfer moonq.http.Transfer
---@param headers table<string, string>
---@return moonq.http.Source
local function source_of(transfer, headers)
  local curl = transfer.curl
  return {
    is_unframed = not (headers["content-length"] or headers["transfer-encoding"]),
    read = function()
      wait_until(transfer, curl.can_read)
      return curl:read()
    end,
    close = function()
      curl:close()
    end,
  }
end

--- The body of a 2xx response goes to `request.output`, if there is one.
---@param request moonq.http.Checked
---@return moonq.http.Reply? reply
---@return string? message
---@return moonq.http.Reason|"invalid"? reason
---@return integer? status of a response that failed after it had begun
function transport.send(request)
  local objection, kind = objection_to(request)
  if objection then
    return nil, objection, kind
  end
  local started_at, transfer, source = core.now(), start(request), nil
  local _ <close> = setmetatable({}, {
    __close = function()
      if not source then
        transfer.curl:close()
      end
    end,
  })
  wait_until(transfer, transfer.curl.has_result)
  local status, head, body, has_unknown_coding = transfer.curl:result()
  if not status then
    local message, reason, last_status = head, body, has_unknown_coding
    return nil, message, reason, last_status
  end
  -- Newer versions of libcurl drop a body whose coding they don't know. A GET is safe to repeat.
  local may_lack_body = not body or request.is_stream and has_unknown_coding
  if may_lack_body and request.method == "GET" and not request.keeps_coding then
    transfer.curl:close()
    request.keeps_coding, request.timeout = true, check.timeout_left(request, started_at)
    return transport.send(request)
  elseif not body and request.output then
    return nil, "libcurl doesn't know the response's Content-Encoding", "connection", status
  end
  local headers = parse_headers(head)
  local location = status // 100 == 3 and location_in(request.url, head) or nil
  source = request.is_stream and source_of(transfer, headers) or nil
  body = not source and (body or "") or nil
  return { status = status, headers = headers, location = location, body = body, source = source }
end

return transport
