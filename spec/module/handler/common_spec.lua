local module = require "spec.support.module"
local sandbox = require "spec.support.sandbox"
local scratch = require "spec.support.scratch"
local testing = require "moonq.testing"
local work = require "moonq.internal.worker.work"

local function project(files)
  return scratch(files) .. "/handlers"
end

local function load(files)
  return work.handlers(project(files))
end

local EMPTY = "return function() end"

describe("_moonq.lua", function()
  it("gives its defaults to the handlers that neither set nor decline them", function()
    local by_type = load {
      ["handlers/_moonq.lua"] = [[return {
        defaults = { timeout = "1m", on_error = "alert", transactional = true },
        on_failure = "alert",
      }]],
      ["handlers/alert.lua"] = EMPTY,
      ["handlers/plain.lua"] = EMPTY,
      ["handlers/own.lua"] = [[
        return { timeout = 5, on_error = false, transactional = false, run = print }]],
    }
    local function settings(name)
      local h = by_type[name]
      return { h.timeout, h.on_error or "-", h.on_failure or "-", h.transactional or false }
    end
    assert.same({ 60, "alert", "alert", true }, settings "plain")
    assert.same({ 5, "-", "alert", false }, settings "own")
    assert.same({ 60, "-", "-", true }, settings "alert")
  end)

  it("wraps each attempt in `around`, which sees its result, its error and its end", function()
    sandbox.database(project {
      ["handlers/_moonq.lua"] = [[return { around = function(task, run)
        local _ <close> = setmetatable({}, { __close = function() AROUND_CLOSED = task.id end })
        local ok, value, message = pcall(run)
        if not ok or message then return nil, "wrapped: " .. (message or value) end
        return { wrapped = value }
      end }]],
      ["handlers/feed.lua"] = [[return function(task)
        if task.payload == "raises" then error("no bamboo", 0) end
        if task.payload == "refuses" then return nil, "no plate" end
        if task.payload == "fails" then task:fail("no panda") end
        return 7
      end]],
    })
    assert.same({ wrapped = 7 }, testing.run("feed").result)
    assert.equal("wrapped: no bamboo", testing.run("feed", "raises").error)
    assert.equal("wrapped: no plate", testing.run("feed", "refuses").error)
    local failed = testing.run("feed", "fails")
    assert.same({ "error", "no panda" }, { failed.status, failed.error })
    assert.equal(failed.id, rawget(_G, "AROUND_CLOSED"))
  end)

  it("lets the handlers, and itself, require from `lib`, the first root first", function()
    local files = {
      ["handlers/_moonq.lua"] = [[
        local tracing = require "tracing"
        -- lib = { "../elsewhere" },
        return { lib = { "../lib", "_vendor" }, around = tracing.around }]],
      ["lib/tracing/init.lua"] = "return { around = function(_, run) return run() .. '!' end }",
      ["lib/zoo/food.lua"] = "return 'bamboo'",
      ["handlers/_vendor/zoo/food.lua"] = "return 'hay'",
      ["handlers/_vendor/drink.lua"] = "return 'tea'",
      ["handlers/feed.lua"] = "return function() return require 'zoo.food' .. require 'drink' end",
    }
    sandbox.database(project(files))
    assert.equal("bambootea!", testing.run("feed").result)
    files["lib/zoo/food.lua"] = "return 'cake'"
    testing.drain(project(files))
    assert.equal("caketea!", testing.run("feed").result)
  end)

  it("takes roots that it works out as it runs", function()
    local by_type = load {
      ["handlers/_moonq.lua"] = "return { lib = ('../%s'):format('lib') }",
      ["lib/limit.lua"] = "return 3",
      ["handlers/feed.lua"] = "return { max_attempts = require 'limit', run = print }",
    }
    assert.equal(3, by_type.feed.max_attempts)
  end)

  for source, expected in pairs {
    ["return {"] = "_moonq.lua:1:",
    [("return {}"):gsub(".", "%0\0")] = "_moonq.lua: the file is not UTF-8",
    ["error 'no key'"] = "_moonq.lua:1: no key",
    ["return { lib = {}, arund = print }"] = '_moonq.lua: unknown option "arund" (did you mean',
    ["return { answer = 42 }"] = '_moonq.lua: unknown option "answer"',
    ["local forgotten = {}"] = "_moonq.lua: must return a table, with any of defaults, lib,",
    ["return { around = 1 }"] = "_moonq.lua: around must be a function",
    ["return { defaults = { timeout = 'soon' } }"] = "_moonq.lua: defaults: timeout must be",
    ["return { defaults = { run = print } }"] = '_moonq.lua: defaults: unknown option "run"',
    ["return { lib = '../none' }"] = "_moonq.lua: lib: there is no directory",
    ["return { lib = 'vendor' }"] = "would be handlers too",
    ["return { lib = '../broken' }"] = "broken/half.lua:1:",
  } do
    it("is refused with the file and the cause: " .. source:gsub("\0", " "), function()
      module.raises("invalid", expected, load, {
        ["handlers/_moonq.lua"] = source,
        ["handlers/vendor/good.lua"] = EMPTY,
        ["broken/half.lua"] = "return function(",
      })
    end)
  end
end)
