local process = require "spec.support.process"
local proxy = require "spec.support.proxy"
local scene = require "spec.support.scene"

describe("Ctrl-C under q:work", function()
  local WORK = [[assert(moonq.connect(%q)):work {
    feed = function() note "began" hold "end" return "fed" end,
  }]]

  local function start(s, url)
    return process.spawn { process.LUA, "-e", s:source(WORK:format(url)) }
  end

  it("lets the running task finish, records it, and starts no other", function()
    local s = scene.new()
    s:enqueue_series("feed", 2)
    local worker = start(s, s.db.url)
    s:await_notes "began"
    worker:signal "INT"
    s:open "end"
    assert.equal(1, worker:wait())
    assert.matches("interrupted!", worker.stderr)
    assert.equal("done 1: 1, pending 0: 1", s:tally())
  end)

  it("gives back a task whose claim had not been answered", function()
    local s = scene.new()
    local link, id = proxy.start(s.db), s:enqueue "feed"
    link:lose_reply("moonq%._claim", "hang")
    local worker = start(s, link.url)
    link:wait_for_lost_reply()
    s:await(id, "running")
    worker:signal "INT"
    assert.equal(1, worker:wait())
    assert.equal("pending 0: 1", s:tally())
  end)

  it("ends a worker that is idle", function()
    local s = scene.new()
    s:open "end"
    local worker = start(s, s.db.url)
    s:await(s:enqueue "feed", "done")
    s:await_leaders(1)
    worker:signal "INT"
    assert.equal(1, worker:wait())
    assert.equal("done 1: 1", s:tally())
  end)
end)
