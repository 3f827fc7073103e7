--- A binary heap of timers, soonest first. Each timer knows its place, so it can be taken out.
---@class moonq.Timer
---@field at number
---@field place? integer

---@class moonq.Timers
---@field [integer] moonq.Timer
local Timers = {}
Timers.__index = Timers

---@param heap moonq.Timers
---@param timer moonq.Timer
---@param place integer a hole in the heap
local function settle(heap, timer, place)
  local at, size = timer.at, #heap
  while true do
    local other = place // 2
    if other < 1 or heap[other].at <= at then
      other = place * 2
      if other < size and heap[other + 1].at < heap[other].at then
        other = other + 1
      end
      if other > size or heap[other].at >= at then
        break
      end
    end
    heap[place] = heap[other]
    heap[place].place = place
    heap[other] = timer
    place = other
  end
  heap[place], timer.place = timer, place
end

---@param timer moonq.Timer
function Timers:add(timer)
  self[#self + 1] = timer
  settle(self, timer, #self)
end

--- Does nothing for a timer that is not in the heap.
---@param timer moonq.Timer
function Timers:remove(timer)
  local place = timer.place
  if place then
    local last = table.remove(self)
    timer.place = nil
    if last ~= timer then
      self[place] = last
      settle(self, last, place)
    end
  end
end

---@return moonq.Timers
return function()
  return setmetatable({}, Timers)
end
