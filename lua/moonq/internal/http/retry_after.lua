--- Reads a Retry-After header, which holds either seconds or a date.
local MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"

-- So that whatever a server says is a valid duration.
local LONGEST = 365 * 86400

--- Counts from 1970. Its years begin in March, so that leap days come last.
---@param year integer
---@param month integer
---@param day integer
---@return integer
local function days_since_epoch(year, month, day)
  year = month <= 2 and year - 1 or year
  local leap_days = year // 4 - year // 100 + year // 400
  return year * 365 + leap_days + (153 * ((month + 9) % 12) + 2) // 5 + day - 719469
end

--- Takes all three of HTTP's date formats.
---@param text string
---@return integer? time
local function read_date(text)
  local day, name, year, clock = text:match("^%a+, (%d%d?)[ -](%a+)[ -](%d%d%d?%d?) (%S+) GMT$")
  if not day then
    name, day, clock, year = text:match("^%a+ (%a+)  ?(%d%d?) (%S+) (%d%d%d%d)$")
  end
  local position = name and #name == 3 and MONTHS:find(name, 1, true)
  local hour, minute, second = (clock or ""):match("^(%d%d):(%d%d):(%d%d)$")
  if not (position and position % 3 == 1 and hour) then
    return nil
  end
  if #year == 2 then
    year = (year < "70" and "20" or "19") .. year
  end
  local days = days_since_epoch(tonumber(year, 10), position // 3 + 1, tonumber(day, 10))
  return ((days * 24 + hour) * 60 + minute) * 60 + second
end

--- A date counts from the response's own Date, so that the two clocks needn't agree.
---@param headers table<string, string>
---@return number? seconds
return function(headers)
  local text = headers["retry-after"]
  if not text then
    return nil
  end
  local time = read_date(text)
  local seconds = time and time - (read_date(headers.date or "") or os.time())
    or tonumber(text:match("^%d[%d.]*$") or "")
  return seconds and math.max(0, math.min(seconds, LONGEST))
end
