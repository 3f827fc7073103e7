-- busted loads this before any spec, to tie spec.support.cleanup to its blocks.
local busted = require "busted"
local cleanup = require "spec.support.cleanup"

-- Loaded here so that busted, which forgets a file's modules after it, never loads it twice.
require "luv"

local function subscribe(channel, action)
  busted.subscribe(channel, function()
    action()
    return nil, true
  end)
end

for _, block in ipairs { "file", "describe" } do
  subscribe({ block, "start" }, cleanup.enter)
  subscribe({ block, "end" }, cleanup.leave)
end
busted.before_each(cleanup.enter)
busted.after_each(cleanup.leave)
