--- Makes a program wait while no process or descriptor is free for it, at no cost to its task.
local loop = require "moonq.internal.async.loop"

local scarcity = {}

local NO_PROCESS, NO_DESCRIPTOR_ANYWHERE, NO_DESCRIPTOR_HERE = 11, 23, 24 -- EAGAIN, ENFILE, EMFILE
local NO_CONNECTION = 111 -- ECONNREFUSED

-- Seconds between tries. The supervisor's scarcity.c allows for the longest.
local FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.3

--- One program from its first try to its end, or one connection until it is made.
---@class moonq.ProgramWait
---@field attempt moonq.Attempt
---@field lacks? integer the errno of its last try, until it has started
---@field pause number
local Wait = {}
Wait.__index = Wait

-- Of the programs in this process: all of them, those that wait, and those that wait for a process.
local count = { all = 0, waiting = 0, for_process = 0 }

--- Adds a program to the counts, or takes it out.
---@param self moonq.ProgramWait
---@param change 1|-1
local function tally(self, change)
  count.all = count.all + change
  count.waiting = count.waiting + (self.lacks and change or 0)
  count.for_process = count.for_process + (self.lacks == NO_PROCESS and change or 0)
end

---@param self moonq.ProgramWait
local function tell_host(self)
  local host = self.attempt.keeper.host
  if host then
    host.set_stuck(count.for_process > 0 and count.waiting == count.all)
  end
end

---@param self moonq.ProgramWait
---@param lacks? integer
local function set_lack(self, lacks)
  tally(self, -1)
  self.lacks = lacks
  tally(self, 1)
  tell_host(self)
end

--- The caller closes it.
---@param attempt moonq.Attempt
---@return moonq.ProgramWait
function scarcity.new(attempt)
  local self = setmetatable({ attempt = attempt, pause = FIRST_PAUSE }, Wait)
  tally(self, 1)
  return self
end

function Wait:__close()
  tally(self, -1)
  tell_host(self)
end

function Wait:note_start()
  set_lack(self, nil)
end

--- For a connection, whose caller does the waiting.
---@param lacks_process boolean or else a permit, or room on the server
function Wait:note_delay(lacks_process)
  set_lack(self, lacks_process and NO_PROCESS or NO_CONNECTION)
end

--- Only the other tasks of a shared runner can free one of its descriptors, and only while this one
--- yields. Anywhere else, the handler has used them up itself.
---@param self moonq.ProgramWait
---@param errno? integer
---@return boolean
local function may_pass(self, errno)
  if self.attempt.keeper.is_shared and not loop.fiber() then
    return false
  end
  return errno == NO_PROCESS
    or errno == NO_DESCRIPTOR_ANYWHERE
    or errno == NO_DESCRIPTOR_HERE and self.attempt.keeper.is_shared == true
end

--- If a try has failed for a lack that may pass, waits until the next is due.
---
--- The task's clock stops meanwhile, with one exception. If no program holds any of the runner's
--- descriptors, those that wait may hold them all, and then only a timeout can end their wait.
---@param errno? integer
---@return boolean should_try_again
function Wait:pause_for(errno)
  if not may_pass(self, errno) then
    return false
  end
  set_lack(self, errno)
  local host = self.attempt.keeper.host
  local is_excused = errno ~= NO_DESCRIPTOR_HERE or count.waiting < count.all
  local _ <close> = host and is_excused and host.excuse(self.attempt)
  loop.sleep(self.pause * (0.5 + math.random() / 2))
  self.pause = math.min(2 * self.pause, LONGEST_PAUSE)
  return true
end

return scarcity
