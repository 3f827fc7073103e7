local host = require "spec.support.host"
local scene = require "spec.support.scene"
local scratch = require "spec.support.scratch"
local uv = require "luv"

local function release(files, number)
  files[number .. "/handlers/command.lua"] = 'return { command = { "sh", "which.sh" } }'
  files[number .. "/handlers/which.sh"] = "echo " .. number
  files[number .. "/handlers/lua.lua"] = ("return function() return %d end"):format(number)
  files[number .. "/handlers/exec.lua"] = [[return function()
    return tonumber(require("moonq").exec({ "sh", "handlers/which.sh" }).stdout)
  end]]
end

describe("a host whose handlers are behind a link", function()
  local s, root

  local function point_at(number)
    assert(uv.fs_symlink(tostring(number), root .. "/next"))
    assert(uv.fs_rename(root .. "/next", root .. "/current"))
  end

  local function served(...)
    local numbers = {}
    for i, name in ipairs { ... } do
      numbers[i] = s:await(s:enqueue(name), "done").result
    end
    return numbers
  end

  local function start_inside()
    local link = root .. "/current"
    return host.start(s.db, "handlers", { cwd = link, env = { PWD = link } })
  end

  before_each(function()
    local files = { ["3/handlers/broken.lua"] = "return {" }
    for number = 1, 3 do
      release(files, number)
    end
    s, root = scene.new(), scratch(files)
    point_at(1)
  end)

  it("runs the programs of the release that it last loaded", function()
    local worker = host.start(s.db, root .. "/current/handlers")
    point_at(3)
    worker:signal "HUP"
    worker:wait_for "reload_failed"
    assert.same({ 1, 1 }, served("lua", "command"))
    point_at(2)
    assert.same({ 1, 1 }, served("lua", "command"))
    worker:signal "HUP"
    worker:wait_for "reloaded: 3 handlers from [^\n]*/2/handlers\n"
    assert.same({ 2, 2 }, served("lua", "command"))
  end)

  it("follows the link at a reload if it was started inside, and only then", function()
    local worker = start_inside()
    point_at(2)
    assert.same({ 1, 1, 1 }, served("lua", "command", "exec"))
    worker:signal "HUP"
    worker:wait_for "reloaded"
    point_at(3)
    assert.same({ 2, 2, 2 }, served("lua", "command", "exec"))
  end)

  it("does not say that it has reloaded when that link leads nowhere", function()
    local worker = start_inside()
    point_at(4)
    worker:signal "HUP"
    worker:wait_for "reload_failed[^\n]*current: No such file"
    assert.same({ 1 }, served "command")
  end)
end)
