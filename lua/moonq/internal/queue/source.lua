--- How the methods of a queue reach the database.
local codec = require "moonq.internal.util.codec"
local errors = require "moonq.internal.util.errors"

local source = {}

--- Lends a connection, until that is closed as a to-be-closed variable.
---@class moonq.Source
---@field borrow fun(self: moonq.Source): moonq.Connection
---@field give_back? fun(self: moonq.Source)
---@field close? fun(self: moonq.Source)
---@field meta? string JSON, which the tasks that are enqueued through it inherit
---@field ended? boolean nothing that it has lent may commit any more

---@param q moonq.Queue
---@return moonq.Connection
function source.borrow(q)
  return (q._source or errors.raise("invalid", "this connection has been closed")):borrow()
end

---@param q moonq.Queue
---@param sql string
---@param ... any
---@return table row
function source.select_row(q, sql, ...)
  local db <close> = source.borrow(q)
  return db:select(sql, ...)[1]
end

---@param q moonq.Queue
---@param sql string
---@param ... any
---@return table[] rows
function source.select_rows(q, sql, ...)
  local db <close> = source.borrow(q)
  return codec.array(db:select(sql, ...))
end

---@param data any
---@param name string
---@return string?
function source.json_or_null(data, name)
  return data ~= nil and codec.encode(data, name) or nil
end

return source
