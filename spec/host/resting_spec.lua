-- Load can only make a host do less in a second, so these bounds hold on any machine.
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local function work_so_far(worker)
  local stat = scratch.read(("/proc/%d/task/%d/schedstat"):format(worker.pid, worker.pid))
  local nanoseconds, wakings = stat:match("^(%d+) %d+ (%d+)")
  return nanoseconds / 1e9, tonumber(wakings)
end

-- Each leaves a host with nothing that it can do.
local LULLS = {
  ["it is idle"] = function(s)
    return s:start { feed = scene.HELD }
  end,
  ["its slots are full"] = function(s)
    s:enqueue_series("feed", 50)
    return s:start({ feed = scene.HELD }, "--concurrency", 1)
  end,
  ["a limit holds the rest back"] = function(s)
    s.q:set_limit { type = "feed", concurrency = 1 }
    s:enqueue_series("feed", 50)
    return s:start { feed = scene.HELD }
  end,
  ["the due tasks are locked or paused"] = function(s)
    s:enqueue_series("feed", 50)
    s:transaction "select from moonq.tasks for update"
    s.q:pause "mail"
    s:enqueue("feed", {}, { queue = "mail" })
    return s:start { feed = scene.HELD }
  end,
  ["a producer's commit hangs"] = function(s)
    s:transaction "select moonq.enqueue('feed'); set constraints all immediate"
    local worker = s:start { feed = scene.HELD }
    uv.sleep(300) -- it tries often at first
    return worker
  end,
  ["it waits out its grace period"] = function(s)
    s:enqueue "feed"
    local worker = s:start { feed = scene.HELD }
    s:await_notes "began"
    worker:signal "TERM"
    return worker
  end,
  ["the database is away"] = function(s)
    local link = proxy.start(s.db)
    local worker = s:via(link):start { feed = scene.HELD }
    link.process:destroy()
    return worker
  end,
}

describe("a supervisor", function()
  it("rests whenever there is nothing that it can do", function()
    local workers, before = {}, {}
    for lull, start in pairs(LULLS) do
      workers[lull] = start(scene.new())
    end
    for lull, worker in pairs(workers) do
      before[lull] = { uv.hrtime(), work_so_far(worker) }
    end
    uv.sleep(1000) -- the span that is measured
    for lull, worker in pairs(workers) do
      local seconds, wakings = work_so_far(worker)
      local span = (uv.hrtime() - before[lull][1]) / 1e9
      local share, rate = (seconds - before[lull][2]) / span, (wakings - before[lull][3]) / span
      local complaint = "when %s it used %.2f of a processor, and woke %.0f times a second"
      assert(share < 0.1 and rate < 300, complaint:format(lull, share, rate))
    end
  end)
end)
