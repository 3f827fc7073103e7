--- How much memory the processes under a reaper have taken, as /proc shows it to any user. Pages of
--- files are left out, since the kernel can drop them whenever it needs room.
local core = require "moonq.core"

local memory = {}

-- Listing /proc takes longer the more processes the machine has. So it is done less often there,
-- to stay within this share of the time, but at least once a second.
local SHARE_OF_TIME, LONGEST_PAUSE = 0.005, 1

-- After this many seconds without a listing, a pid may have gone to another process.
local STALE_AFTER = 3

local FORKED_WITHOUT_EXEC = 0x40 -- among the flags of /proc/PID/stat

local roots = {} ---@type table<integer, integer|false> by pid; see `root_of`
local members = {} ---@type table<integer, integer[]> by reaper
local listed_at, list_at = -math.huge, 0

---@param pid integer|string
---@param name string
---@return string # empty if the process has ended
local function read(pid, name)
  local file <close> = io.open(("/proc/%s/%s"):format(pid, name))
  return file and file:read("a") or ""
end

local own_pid = math.tointeger(tonumber(assert(core.real_path("/proc/self")):match("%d+$")))

--- The child of this process that `pid` is or descends from. Under a reaper that never changes, so
--- each process is looked up only once.
---@param pid integer
---@param forked table<integer, boolean> gains those that are new, and have not called exec
---@return integer|false|nil # nil if it or an ancestor has just ended
local function root_of(pid, forked)
  if roots[pid] == nil then
    local parent, flags = read(pid, "stat"):match("^.*%) . (%d+) %S+ %S+ %S+ %S+ (%d+)")
    parent = parent and tonumber(parent)
    forked[pid] = flags and tonumber(flags) & FORKED_WITHOUT_EXEC ~= 0
    roots[pid] = parent == own_pid and pid or parent and parent > 1 and root_of(parent, forked)
  end
  return roots[pid]
end

--- Between vfork and exec, a process shows all of its parent's memory as its own. So that this is
--- not counted twice, one that has only forked is left for the next listing.
local function list()
  local began = os.clock()
  local names, alive, forked = core.list_directory("/proc") or {}, {}, {}
  local pause = math.min((os.clock() - began) / SHARE_OF_TIME, LONGEST_PAUSE)
  roots, members = core.now() - listed_at < STALE_AFTER and roots or {}, {}
  for _, name in ipairs(names) do
    local pid = math.tointeger(tonumber(name) or 0) --[[@as integer]]
    local root = pid > 0 and root_of(pid, forked)
    alive[pid] = root
    if root and root ~= pid and forked[pid] then
      pause = 0
    elseif root and root ~= pid then
      members[root] = members[root] or {}
      table.insert(members[root], pid)
    end
  end
  roots, listed_at, list_at = alive, core.now(), core.now() + pause
end

---@param text string
---@param first string
---@param second string
---@return integer? bytes
local function sum_of(text, first, second)
  local one, other = text:match(first .. ":%s*(%d+)"), text:match(second .. ":%s*(%d+)")
  return one and other and (tonumber(one) + tonumber(other)) * 1024 --[[@as integer?]]
end

--- Where /proc doesn't tell the kinds of page apart, as under gVisor, those of files count too.
---@param pid integer
---@return integer bytes
local function quick_figure(pid)
  local status = read(pid, "status")
  return sum_of(status, "RssAnon", "RssShmem")
    or tonumber(status:match("VmRSS:%s*(%d+)") or 0) * 1024 --[[@as integer]]
end

--- Forked processes share pages, which the quick figure counts once for each. The exact one makes
--- the kernel walk their page tables.
---@param reaper integer
---@param is_exact? boolean
---@return integer bytes
function memory.taken(reaper, is_exact)
  if core.now() >= list_at then
    list()
  end
  local total = 0
  for _, pid in ipairs(members[reaper] or {}) do
    local exact = is_exact and sum_of(read(pid, "smaps_rollup"), "Pss_Anon", "Pss_Shmem")
    total = total + (exact or quick_figure(pid))
  end
  return total
end

return memory
