--- Tracing from inside a handler: the spans of its steps and requests, and the context that it
--- passes on. Whoever runs the attempt has made its span, and has given its task a `_traceparent`.
--- Without one, tracing is off and nothing here has any effect.
local attributes = require "moonq.internal.tracing.attributes"
local core = require "moonq.core"
local describe = require "moonq.internal.util.describe"
local processor = require "moonq.internal.handler.processor"

local spans = {}

spans.INTERNAL, spans.CLIENT = 1, 3

--- A child of the attempt's span. Its keeper holds it while it is open: see core/trace/attempt.h.
---@class moonq.Span
---@field attempt moonq.Attempt
---@field id integer
---@field outer? moonq.Span the step that it is inside
---@field has_ended? boolean
local Span = {}
Span.__index = Span

--- The context for what an attempt starts now: that of this span, or of the step that is running,
--- or else of the attempt.
---@param attempt? moonq.Attempt
---@param span? moonq.Span
---@return string? traceparent nil if tracing is off
---@return string? tracestate
function spans.context(attempt, span)
  local subject = attempt and (rawget(attempt, "tasks") or attempt.task)
  local traceparent = subject and rawget(subject, "_traceparent")
  if not attempt or not traceparent then
    return nil
  end
  span = span or attempt.step_span
  if span then
    traceparent = ("%s%016x%s"):format(traceparent:sub(1, 36), span.id, traceparent:sub(-3))
  end
  return traceparent, rawget(subject, "_tracestate")
end

--- Whether the attempt's spans are exported.
---@param attempt? moonq.Attempt
---@return boolean
function spans.are_sampled(attempt)
  local traceparent = spans.context(attempt)
  return traceparent ~= nil and tonumber(traceparent:sub(-2), 16) & 1 == 1
end

---@param attempt moonq.Attempt whose spans are sampled
---@param name string
---@param kind integer
---@param values table<string, string|integer|nil> at least one attribute
---@return moonq.Span
function spans.begin(attempt, name, kind, values)
  local self = setmetatable({ attempt = attempt, id = core.random_id() }, Span)
  local parent_id = assert(spans.context(attempt)):sub(37, 52)
  local start = ',"parentSpanId":"%s","name":%s,"kind":%d,"attributes":[%s'
  start = start:format(parent_id, attributes.quote(name), kind, attributes.encode(values))
  if not attempt.outcome then
    attempt.keeper.begin_span(attempt, self.id, start)
  end
  return self
end

--- Once the attempt has an outcome, its keeper ends the spans that are still open, with that.
---@param error_type? string nil for a success
---@param message? any
---@param values? table<string, string|integer|nil> more attributes
function Span:finish(error_type, message, values)
  local attempt, has_ended = self.attempt, self.has_ended
  self.has_ended = true
  if attempt.step_span == self then
    attempt.step_span = self.outer
  end
  if not has_ended and not attempt.outcome then
    local more = values and next(values) and "," .. attributes.encode(values) or nil
    local text = message ~= nil and describe.value(message) or nil
    attempt.keeper.end_span(attempt, self.id, more, error_type, text)
  end
end

---@param problem any what was raised, if anything
function Span:__close(problem)
  self:finish(problem ~= nil and "error" or nil, problem)
end

--- Begins the span of a step that is about to run. What the step starts becomes its child.
---@param attempt moonq.Attempt
---@param kind "step"|"transaction"
---@param name string
---@return moonq.Span?
function spans.step(attempt, kind, name)
  if not spans.are_sampled(attempt) then
    return nil
  end
  local span = spans.begin(attempt, kind .. " " .. name, spans.INTERNAL, { ["moonq.step"] = name })
  span.outer, attempt.step_span = attempt.step_span, span
  return span
end

--- The `meta` for a task that is being enqueued, if a traced handler is doing so. A task of a batch
--- passes on its own producer's context, since the batch's trace is not the producer's.
---@param meta? table with what it inherits
---@param own? table what the handler gave
---@return table? meta a copy; nil if it needs no change
function spans.carry(meta, own)
  local attempt = processor.attempt
  local traceparent, tracestate = spans.context(attempt)
  if not attempt or not traceparent then
    return nil
  end
  local settled = rawget(attempt, "tasks") and meta or own
  if settled and settled.traceparent ~= nil then
    return nil
  end
  local carried = {}
  for name, value in pairs(meta or {}) do
    carried[name] = value
  end
  carried.traceparent, carried.tracestate = traceparent, tracestate
  return carried
end

--- The variables for a program that is being started. False removes one that the host has.
---@return table<string, string|false>
function spans.environment()
  local traceparent, tracestate = spans.context(processor.attempt)
  return traceparent and { TRACEPARENT = traceparent, TRACESTATE = tracestate or false } or {}
end

return spans
