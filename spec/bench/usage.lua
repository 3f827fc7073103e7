-- usage(worker) is what a host and its runners hold now: `pss_mb` and `descriptors`.
local scratch = require "spec.support.scratch"
local uv = require "luv"

local function add(total, pid)
  local memory = scratch.read(("/proc/%d/smaps_rollup"):format(pid)) or ""
  total.pss_mb = total.pss_mb + tonumber(memory:match("Pss: +(%d+)") or 0) / 1024
  local listing = uv.fs_scandir(("/proc/%d/fd"):format(pid))
  while listing and uv.fs_scandir_next(listing) do
    total.descriptors = total.descriptors + 1
  end
end

return function(worker)
  local total = { pss_mb = 0, descriptors = 0 }
  add(total, worker.pid)
  for _, pid in ipairs(worker:children()) do
    add(total, pid)
  end
  return total
end
