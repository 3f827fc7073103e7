--- Who may ask, and from where. Each check raises a refusal.
local core = require "moonq.core"
local url = require "moonq.internal.web.url"

local guard = {}

local BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
local LONGEST_NAME = 255

---@class moonq.Refusal
---@field status integer
---@field message string
---@field headers? table<string, string>

--- Ends the request with this status.
---@param status integer
---@param message string
---@param headers? table<string, string>
---@return any # never returns
function guard.refuse(status, message, headers)
  error { status = status, message = message, headers = headers }
end

---@param host string as in a URL, without the port
---@return boolean
function guard.is_loopback(host)
  return host == "[::1]"
    or host:find("^127%.%d+%.%d+%.%d+$") ~= nil
    or ("." .. host:lower()):find("%.localhost$") ~= nil
end

---@param text string
---@return string
local function from_base64(text)
  local bytes, bits, count = {}, 0, 0
  for character in text:gmatch("[%w+/]") do
    bits, count = bits << 6 | BASE64:find(character, 1, true) - 1, count + 6
    if count >= 8 then
      count = count - 8
      table.insert(bytes, string.char(bits >> count & 0xff))
    end
  end
  return table.concat(bytes)
end

--- Comparing digests, the time taken says nothing about the secret.
---@param secret string
---@param offered? string
---@return boolean
local function is_same(secret, offered)
  return core.hmac_sha256(secret, offered or "") == core.hmac_sha256(secret, secret)
end

--- A bearer token, or the password and the user's name of Basic authentication.
---@param authorization string
---@return string? token
---@return string? name
local function read_authorization(authorization)
  local scheme, credentials = authorization:match("^(%a+) +(.*)$")
  scheme = scheme and scheme:lower()
  if scheme == "basic" then
    local name, password = from_base64(credentials):match("^([^:]*):(.*)$")
    return password, name
  end
  return scheme == "bearer" and credentials or nil
end

--- A browser sends a host's cookies to all of its ports, so each port has a cookie of its own.
---@param site moonq.Site
---@return string
local function cookie_name(site)
  return "moonq_" .. site.port
end

--- What the cookie holds in place of the token. It is good for one name only.
---@param token string
---@param name string
---@return string
local function seal(token, name)
  return core.hmac_sha256(token, "signed in as " .. name)
end

--- The name that came with the token, which may be empty. Nil if the token did not come.
---@param site moonq.Site
---@param headers table<string, string>
---@return string?
local function signed_in_as(site, headers)
  local token = assert(site.token)
  local offered, name = read_authorization(headers.authorization or "")
  if is_same(token, offered) then
    return name or ""
  end
  for cookie in (headers.cookie or ""):gmatch("[^; ]+") do
    local fields = url.parse(cookie:match("^" .. cookie_name(site) .. "=(.*)$") or "")
    if fields.seal and is_same(seal(token, fields.name or ""), fields.seal) then
      return fields.name or ""
    end
  end
end

--- A token that the user chose is a password, which a browser asks for. The dashboard's own is not
--- for typing, so the browser is to show this page instead.
---@param site moonq.Site
---@return any # never returns
local function ask_for_token(site)
  if site.is_own_token then
    local message = "Open the link that `moonq web` or `moonq dev` printed when it started."
    guard.refuse(401, message, { ["WWW-Authenticate"] = 'Bearer realm="moonq"' })
  end
  local message = "Give the dashboard's token as the password, or as a bearer token."
  guard.refuse(401, message, { ["WWW-Authenticate"] = 'Basic realm="moonq", charset="UTF-8"' })
end

--- Where no token is needed, the Host keeps out a web page whose own name leads to this machine.
---@param headers table<string, string>
---@return boolean
local function names_loopback(headers)
  return guard.is_loopback(((headers.host or ""):gsub(":%d*$", "")))
end

--- Whether /metrics may be read without the token. A scraper can't know one that nobody chose.
---@param site moonq.Site
---@param headers table<string, string>
---@return boolean
function guard.has_open_metrics(site, headers)
  return site.is_own_token and site.is_on_loopback and names_loopback(headers)
end

---@param site moonq.Site
---@param headers table<string, string>
---@return string? actor the name that came with the token
function guard.admit(site, headers)
  if site.token then
    local name = signed_in_as(site, headers) or ask_for_token(site)
    return name ~= "" and core.clean_text(name, LONGEST_NAME) or nil
  elseif not names_loopback(headers) then
    guard.refuse(403, "With --no-token, the dashboard answers only to localhost.")
  end
end

--- Checks the token of a sign-in link.
---@param site moonq.Site
---@param query table<string, string>
---@param headers table<string, string>
---@return string cookie the value of a Set-Cookie header
function guard.sign_in(site, query, headers)
  local token = site.token or guard.refuse(404, "With --no-token, there is no need to sign in.")
  if not is_same(token, query.token) then
    ask_for_token(site)
  end
  local name = core.clean_text(query.name or "", LONGEST_NAME)
  local value = url.build("", { name = name, seal = seal(token, name) }):sub(2)
  local secure = headers["x-forwarded-proto"] == "https" and "; Secure" or ""
  local cookie = "%s=%s; Path=%s/; HttpOnly; SameSite=Lax%s"
  return cookie:format(cookie_name(site), value, site.prefix, secure)
end

--- Browsers name the page that a POST comes from. A client that names none is not a browser.
---@param headers table<string, string>
---@return boolean
local function is_same_origin(headers)
  if headers["sec-fetch-site"] then
    return headers["sec-fetch-site"] == "same-origin"
  elseif not headers.origin then
    return true
  end
  local host = headers.origin:match("^https?://(.+)$")
  return host ~= nil and (host == headers.host or host == headers["x-forwarded-host"])
end

---@param read_only? boolean
function guard.admit_writer(read_only)
  if read_only then
    guard.refuse(403, "This dashboard is read-only.")
  end
end

---@param read_only? boolean
---@param headers table<string, string>
function guard.admit_change(read_only, headers)
  guard.admit_writer(read_only)
  if not is_same_origin(headers) then
    guard.refuse(403, "This request came from another site, so nothing was changed.")
  end
end

return guard
