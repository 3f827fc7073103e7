--- Reads text as editors and shells save it, and gives UTF-8 with "\n" at the ends of its lines.
local core = require "moonq.core"

local encoding = {}

--- How a file starts, the length of its byte order mark, and its charset unless that is UTF-8.
local STARTS = {
  { "^\xef\xbb\xbf", 3 },
  { "^\xff\xfe", 2, "UTF-16LE" },
  { "^\xfe\xff", 2, "UTF-16BE" },
}

local UNMARKED = "not UTF-8, and has no byte order mark: save it as UTF-8"

--- How a file that we can't read starts, and what to say of it. The first that matches counts.
local FOREIGN = {
  { "^\x1f\x8b", "compressed with gzip: unpack it first" },
  { "^PK\3\4", "a zip archive or a spreadsheet, not text" },
  { "^\xff\xfe\0\0", "in UTF-32: save it as UTF-8" },
  { "^\0\0\xfe\xff", "in UTF-32: save it as UTF-8" },
  { "^[^\0]\0", UNMARKED },
  { "^\0[^\0]", UNMARKED },
}

---@param bytes string the start of a file
---@return string bytes
---@return string? charset
local function without_mark(bytes)
  for _, start in ipairs(STARTS) do
    if bytes:find(start[1]) then
      return bytes:sub(start[2] + 1), start[3]
    end
  end
  return bytes
end

--- Says what a file is, if its first bytes show that it can't be read as text.
---@param start string
---@return string?
function encoding.foreign(start)
  for _, foreign in ipairs(FOREIGN) do
    if start:find(foreign[1]) then
      return foreign[2]
    end
  end
end

--- Returns a function that converts the pieces of one file in turn. The first must hold all of
--- a byte order mark, if there is one.
---@return fun(bytes: string, is_last: boolean): string
function encoding.converter()
  local started, charset, rest, after_return = false, nil, "", false
  return function(bytes, is_last)
    local text = bytes
    if not started then
      started, text, charset = true, without_mark(bytes)
    end
    if charset then
      text, rest = core.from_utf16(rest .. text, charset)
      text = is_last and rest ~= "" and text .. "\xff" or text
    end
    local skipped = after_return and text:find("^\n") and 1 or 0
    after_return = text:sub(-1) == "\r" or after_return and text == ""
    text = text:sub(skipped + 1)
    return text:find("\r", 1, true) and text:gsub("\r\n?", "\n") or text
  end
end

return encoding
