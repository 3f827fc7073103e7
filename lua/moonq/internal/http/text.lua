--- Cuts a body into lines, and lines into server-sent events, in bounded memory.
local core = require "moonq.core"
local encoding = require "moonq.internal.util.encoding"

local text = {}

--- Text that comes in pieces. Short pieces are joined as they come, since a list of a million
--- single bytes would take far more memory than their text.
---@class moonq.http.Pieces
---@field [integer] string
---@field length integer

---@param pieces moonq.http.Pieces
---@param piece string
local function add(pieces, piece)
  pieces.length = pieces.length + #piece
  while pieces[1] and #pieces[#pieces] <= #piece do
    piece = table.remove(pieces) .. piece
  end
  pieces[#pieces + 1] = piece
end

local STARTS_A_MARK = { ["\xef"] = true, ["\xef\xbb"] = true, ["\xff"] = true, ["\xfe"] = true }

--- Gives a body as UTF-8 with "\n" at the ends of its lines, and without a byte order mark.
---@param next_chunk fun(): string?
---@return fun(): string?
local function decoded(next_chunk)
  local convert, has_begun, has_ended = encoding.converter(), false, false
  return function()
    if has_ended then
      return nil
    end
    local chunk = next_chunk()
    while not has_begun and STARTS_A_MARK[chunk] do
      local more = next_chunk()
      chunk, has_begun = chunk .. (more or ""), not more
    end
    has_begun, has_ended = true, not chunk
    return convert(chunk or "", has_ended)
  end
end

--- The function returns each line without its ending, and whether it had one.
---@param next_chunk fun(): string?
---@param longest integer
---@param too_long fun(what: string) raises
---@return fun(): string?, boolean?
function text.lines(next_chunk, longest, too_long)
  local next_text, buffer, position = decoded(next_chunk), "", 1

  --- For a line that doesn't end within the buffer.
  local function long_line()
    local pieces = { length = 0 }
    while true do
      local ending = buffer:find("\n", position, true)
      add(pieces, buffer:sub(position, ending and ending - 1 or -1))
      if pieces.length > longest then
        too_long("a line")
      elseif ending then
        position = ending + 1
        return table.concat(pieces), true
      end
      local more = next_text()
      buffer, position = more or "", 1
      if not more then
        return pieces.length > 0 and table.concat(pieces) or nil, false
      end
    end
  end

  return function()
    local start, ending = position, buffer:find("\n", position, true)
    if not ending or ending - start > longest then
      return long_line()
    end
    position = ending + 1
    return buffer:sub(start, ending - 1), true
  end
end

---@class moonq.http.Event
---@field event string "message" unless the server names another
---@field data string
---@field id? string the latest that the server has given, in this event or an earlier one

--- A comment is a field whose name is empty.
---@param line string
---@return string name
---@return string value
local function field_of(line)
  if not utf8.len(line) then
    line = line:gsub("[\128-\255]+", function(bytes)
      return core.clean_text(bytes, math.maxinteger)
    end)
  end
  return line:match("^([^:]*):? ?(.*)")
end

--- Follows "Interpreting an event stream" in the HTML standard. At the end, the function returns
--- nil and whether an unfinished event was dropped.
---@param next_line fun(): string?, boolean?
---@param longest integer
---@param too_long fun(what: string) raises
---@return fun(): moonq.http.Event?, boolean?
function text.events(next_line, longest, too_long)
  local id
  return function()
    local event, data = nil, nil
    for line, is_whole in next_line do
      local name, value = field_of(line)
      if not is_whole then
        return nil, name ~= "" or (event or data) ~= nil
      elseif line == "" and data then
        return { event = event or "message", data = table.concat(data), id = id }
      elseif line == "" then
        event = nil
      elseif name == "event" then
        event = value ~= "" and value or nil
      elseif name == "id" and not value:find("\0", 1, true) then
        id = value ~= "" and value or nil
      elseif name == "data" then
        value, data = data and "\n" .. value or value, data or { length = 0 }
        add(data, value)
        if data.length > longest then
          too_long("an event")
        end
      end
    end
    return nil, (event or data) ~= nil
  end
end

return text
