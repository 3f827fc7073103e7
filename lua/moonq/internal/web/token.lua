--- The token that the dashboard makes when it is given none.
local errors = require "moonq.internal.util.errors"
local shell = require "moonq.internal.util.shell"

local token = {}

local BYTES = 16

---@return string
function token.make()
  local source <close> = assert(io.open("/dev/urandom", "rb"))
  return ("%02x"):rep(BYTES):format(source:read(BYTES):byte(1, BYTES))
end

--- The token in a file. If that is missing or empty, it gets a new one, for this user's eyes only.
---@param path string
---@return string
function token.kept_in(path)
  local stored <close> = io.open(path, "rb")
  local text = stored and stored:read("a") or ""
  if text ~= "" then
    return text:match("^%s*(" .. ("%x"):rep(2 * BYTES) .. ")%s*$")
      or errors.raise("invalid", "%s holds something else than a token that moonq made", path)
  end
  local ok, problem = shell.run(("umask 077 && : >>%s"):format(shell.quote(path)))
  if not ok then
    errors.raise("invalid", "cannot keep the token in %s: %s", path, problem)
  end
  local file <close>, made = assert(io.open(path, "wb")), token.make()
  assert(assert(file:write(made, "\n")):flush())
  return made
end

return token
