--- Figures that can take too long for a request: counts, charts, problems and causes of failures.
---
--- One that is quick is read afresh for every request. One that is slow is read in the background
--- while somebody is looking, and rests for many times as long as it took, so that a large database
--- is not kept busy. A page says how old it is.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local loop = require "moonq.internal.async.loop"
local store = require "moonq.internal.web.store"
local terminal = require "moonq.internal.cli.terminal"

local figures = {}

local PATIENCE = 0.08 -- how long a request waits for a figure
local FRESH = 1 -- the age up to which one counts as of this moment
local HEAD_START = 1 -- the longest that one slow figure holds up the next
local GLANCE = 0.002
local REST_FACTOR, UNASKED_REST, REST_AFTER_FAILURE, INTEREST = 20, 10, 1, 120
local MOST_PASSING = 8
local LEAST_TIMEOUT, TIMEOUT_FACTOR, TIMED_OUT = 8, 4, "57014"

---@alias moonq.Compute fun(reader: moonq.Reader, previous: any): any

---@class moonq.Figure
---@field compute moonq.Compute
---@field value? any
---@field at number when the work on that value began
---@field took number the last try that was not cut short by a lock or an outage
---@field cost number the quicker of the last two of those, since one may have met a stall
---@field ended_at number of the last try
---@field wanted_until number
---@field busy? boolean
---@field problem? any why the last try failed

---@class moonq.Reading
---@field value? any nil until it is first ready
---@field age? number
---@field is_old boolean

---@class moonq.Figures
---@field pool moonq.Pool
---@field by_name table<string, moonq.Figure>
---@field passing string[] the names of those that `get_passing` added, the longest unasked first
---@field lead? { ends_at: number } of the slow figure that started last
local Figures = {}
Figures.__index = Figures

---@param connections moonq.Pool
---@param figure moonq.Figure
local function work_out(connections, figure)
  local reader <close> = store.borrow(connections, LEAST_TIMEOUT + TIMEOUT_FACTOR * figure.took)
  reader:open()
  local started_at = core.now()
  local ok, result = pcall(figure.compute, reader, figure.value)
  local took = core.now() - started_at
  if ok then
    figure.value, figure.at, figure.cost = result, started_at, math.min(took, figure.took)
  end
  figure.took = (ok or result.sqlstate == TIMED_OUT) and took or figure.took
  if not ok then
    error(result, 0)
  end
end

--- An outage needs no word in the log, and any other failure only one.
---@param figure moonq.Figure
---@param problem any
local function note_outcome(figure, problem)
  local is_outage = errors.is(problem) and problem.code == "connection"
  if problem and not is_outage and tostring(problem) ~= tostring(figure.problem) then
    terminal.fail("cannot update the dashboard's figures: " .. tostring(problem))
  end
  figure.busy, figure.ended_at, figure.problem = false, core.now(), problem
end

--- Figures that may be slow start one after another, since together they would take the database's
--- cores from requests and workers. The lead ends when it is closed.
---@return table lead
function Figures:take_lead()
  while self.lead and core.now() < self.lead.ends_at do
    loop.sleep(GLANCE)
  end
  self.lead = setmetatable({ ends_at = core.now() + HEAD_START }, {
    __close = function(lead)
      lead.ends_at = 0
    end,
  })
  return self.lead
end

--- Starts the work, unless it is under way or the figure is still resting.
---@param figure moonq.Figure
---@param least_rest number
function Figures:refresh(figure, least_rest)
  local rest = math.max(least_rest, figure.cost < PATIENCE and 0 or REST_FACTOR * figure.cost)
  rest = figure.problem and REST_AFTER_FAILURE or rest
  if not figure.busy and core.now() >= figure.ended_at + rest then
    figure.busy = true
    loop.spawn(function()
      local _ <close> = (figure.value == nil or figure.cost >= PATIENCE) and self:take_lead()
      local ok, problem = pcall(work_out, self.pool, figure)
      note_outcome(figure, not ok and problem or nil)
    end)
  end
end

--- Returns whether a value from after `asked_at` is likely to come soon.
---@param figure moonq.Figure
---@param asked_at number
---@return boolean
function Figures:ask(figure, asked_at)
  figure.wanted_until = math.max(figure.wanted_until, asked_at + INTEREST)
  if figure.at >= asked_at then
    return false
  end
  self:refresh(figure, 0)
  return figure.busy == true and figure.cost < PATIENCE
end

---@param ... string
---@return table<string, moonq.Reading> by name
function Figures:get(...)
  local asked_at, wanted, readings = core.now(), {}, {}
  for i, name in ipairs { ... } do
    wanted[i] = self.by_name[name] -- a passing one may be dropped while this waits
  end
  repeat
    local is_awaited = false
    for _, figure in ipairs(wanted) do
      is_awaited = self:ask(figure, asked_at) or is_awaited
    end
    loop.sleep(is_awaited and GLANCE or 0)
  until not is_awaited or core.now() > asked_at + PATIENCE
  for i, name in ipairs { ... } do
    local figure = wanted[i]
    local age = figure.value and core.now() - figure.at
    readings[name] = { value = figure.value, age = age, is_old = (age or 0) > FRESH }
  end
  return readings
end

--- After a change, no figure rests.
function Figures:doubt()
  for _, figure in pairs(self.by_name) do
    figure.ended_at = -math.huge
  end
end

---@param name string
---@param compute moonq.Compute
---@param is_constant? boolean it is kept up even while nobody asks
function Figures:add(name, compute, is_constant)
  local figure = { compute = compute, at = -math.huge, took = 1, cost = 0, ended_at = -math.huge }
  figure.wanted_until, self.by_name[name] = is_constant and math.huge or 0, figure
  if is_constant then
    self:refresh(figure, 0)
  end
end

--- A figure that depends on the request. Only the few that were asked for last are kept up.
---@param name string differs from that of any other figure
---@param compute moonq.Compute
---@return moonq.Reading
function Figures:get_passing(name, compute)
  for i = #self.passing, 1, -1 do
    if self.passing[i] == name then
      table.remove(self.passing, i)
    end
  end
  table.insert(self.passing, name)
  if #self.passing > MOST_PASSING then
    self.by_name[table.remove(self.passing, 1)] = nil
  end
  if not self.by_name[name] then
    self:add(name, compute)
  end
  return self:get(name)[name]
end

---@param connections moonq.Pool
---@return moonq.Figures
function figures.start(connections)
  local self = setmetatable({ pool = connections, by_name = {}, passing = {} }, Figures)
  loop.spawn(function()
    while true do
      loop.sleep(1)
      for _, figure in pairs(self.by_name) do
        if core.now() < figure.wanted_until then
          self:refresh(figure, UNASKED_REST)
        end
      end
    end
  end)
  return self
end

return figures
