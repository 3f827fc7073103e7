--- Numbers, times and JSON as people read them. All of it is plain text.
local units = require "moonq.internal.util.units"

local format = {}

local SPANS = { { 86400, "d" }, { 3600, "h" }, { 60, "min" }, { 1, "s" } }
local LAST_SECOND_OF_9999, DEEPEST_INDENT = 253402300799, 24

---@param count? number nil while it is being counted
---@return string
function format.count(count)
  if not count then
    return "…"
  end
  return (("%.0f"):format(count):reverse():gsub("%d%d%d", "%0,"):gsub(",$", ""):reverse())
end

---@param count number
---@param noun string
---@return string
function format.some(count, noun)
  return ("%s %s%s"):format(format.count(count), noun, count == 1 and "" or "s")
end

--- With two decimals below 1, and one below 10.
---@param number number
---@return string
function format.amount(number)
  if number >= 10 then
    return format.count(number)
  end
  return ((number < 1 and "%.2f" or "%.1f"):format(number):gsub("%.?0+$", "", 1))
end

--- Like "2.5%". Only none reads 0%, and only all reads 100%.
---@param fraction number
---@return string
function format.share(fraction)
  local percent = fraction * 100
  return percent > 0 and percent < 0.01 and "< 0.01%"
    or format.amount(percent < 100 and math.min(percent, 99) or percent) .. "%"
end

---@param clause string
---@return string
function format.sentence(clause)
  return (clause:gsub("^%l", string.upper):gsub("[^.?]$", "%0."))
end

--- In the largest unit that fits, with a decimal below 10.
---@param seconds number
---@return string
function format.span(seconds)
  for _, unit in ipairs(SPANS) do
    local amount = seconds / unit[1]
    if amount >= 1 then
      local digits = amount < 10 and ("%.1f"):format(amount):gsub("%.0$", "")
        or format.count(amount)
      return digits .. " " .. unit[2]
    end
  end
  return ("%.0f ms"):format(math.max(seconds, 0) * 1000)
end

--- Exactly, like "1 h 30 min".
---@param seconds number
---@return string
function format.period(seconds)
  return (units.exact(seconds):gsub("([%d.]+)([dhms])", " %1 %2"):gsub("m", "min"):sub(2))
end

--- Rounded down, so that only a task that is complete reads 100%.
---@param fraction number
---@return string
function format.percent(fraction)
  return ("%d%%"):format(fraction >= 1 and 100 or math.min(math.floor(fraction * 100 + 1e-9), 99))
end

---@param seconds number in the past, or in the future if negative
---@return string
function format.ago(seconds)
  if math.abs(seconds) == math.huge then
    return "never"
  elseif math.abs(seconds) < 1 then
    return "now"
  end
  local span = format.span(math.abs(seconds)):gsub("%.%d (s)$", " %1"):gsub("%.%d (min)$", " %1")
  return seconds > 0 and span .. " ago" or "in " .. span
end

---@param time number seconds since 1970
---@param pattern? string for os.date
---@return string
function format.utc(time, pattern)
  local is_date = time >= 0 and time <= LAST_SECOND_OF_9999
  return is_date and os.date(pattern or "!%Y-%m-%d %H:%M:%S UTC", math.floor(time)) --[[@as string]]
    or ""
end

--- Like "a, b or c".
---@param words string[]
---@return string
function format.choice(words)
  return (table.concat(words, ", "):gsub(", ([^,]*)$", " or %1"))
end

---@param text string
---@param most integer characters
---@return string
function format.beginning(text, most)
  return text:sub(1, (utf8.offset(text, most + 1) or 0) - 1)
end

--- A time-ordered id differs from its neighbours only at its end.
---@param id string
---@return string
function format.id(id)
  return id:sub(-8)
end

--- Indents JSON as jsonb prints it, without reading its numbers. It may have been cut short.
---@param text string
---@return string
function format.json(text)
  local parts, at, depth = {}, 1, 0
  while at <= #text do
    local token = text:match('^[^][{},"]+', at) or text:match("^[[{][]}]", at) or text:sub(at, at)
    if token == '"' then
      local stop = text:find('["\\]', at + 1)
      while stop and text:sub(stop, stop) == "\\" do
        stop = text:find('["\\]', stop + 2)
      end
      token = text:sub(at, stop)
    end
    local opens, closes = token == "[" or token == "{", token == "]" or token == "}"
    depth = depth + (opens and 1 or closes and -1 or 0)
    local line = "\n" .. ("  "):rep(math.min(depth, DEEPEST_INDENT))
    parts[#parts + 1] = closes and line .. token
      or (opens or token == ",") and token .. line
      or token
    at = at + #token + (token == "," and 1 or 0)
  end
  return table.concat(parts)
end

return format
