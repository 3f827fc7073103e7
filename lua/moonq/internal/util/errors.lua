--- The errors that moonq raises: tables that print, and concatenate, as a sentence.
local errors = {}

--- The SQLSTATE with which the schema refuses an argument.
errors.REFUSED_VALUE = "22023"

---@alias moonq.ErrorCode
---| "invalid"    # an argument, option or value was refused; nothing was sent
---| "connection" # the database can't be reached, or the connection broke
---| "timeout"    # the database didn't answer in time
---| "sql"        # the server refused the statement; see `sqlstate`
---| "schema"     # the moonq schema is missing, too old or too new
---| "fenced"     # this attempt no longer holds its task
---| "not_found"  # no task has this id
---| "http"       # a stream of moonq.http failed while it was read; see `reason`
---| "usage"      # only inside the moonq program: its command line is wrong

---@class moonq.Error
---@field code moonq.ErrorCode
---@field message string
---@field sqlstate? string the server's five-character code
---@field detail? string the server's, which may quote a row and so is not in the message
---@field reason? string with the code "http", the kind of failure
local Error = { __name = "moonq.Error" }

function Error:__tostring()
  return self.message
end

function Error.__concat(left, right)
  return tostring(left) .. tostring(right)
end

---@param code moonq.ErrorCode
---@param message string
---@param sqlstate? string
---@return moonq.Error
function errors.new(code, message, sqlstate)
  return setmetatable({ code = code, message = message, sqlstate = sqlstate }, Error)
end

---@param code moonq.ErrorCode
---@param format string
---@param ... any
---@return any # never returns, and so fits after `or`
function errors.raise(code, format, ...)
  error(errors.new(code, format:format(...)))
end

---@param value any
---@return boolean
function errors.is(value)
  return getmetatable(value) == Error
end

return errors
