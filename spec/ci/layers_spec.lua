local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

local DATABASE, RUNNERS = "core/host/supervisor/database/", "core/host/supervisor/runners/"
local SQL = "sql/functions/"
local SOUND = {
  [".ci/layers.sh"] = scratch.read ".ci/layers.sh",
  [".ci/layers.txt"] = scratch.read ".ci/layers.txt" .. "owner _owned cron/\n",
  ["core/base/a.c"] = "void a(void) {}",
  ["core/base/b.c"] = "void a(void); void b(void) { a(); }",
  ["core/pg/c.h"] = '#include "base/a.h"\n#include "pg/d.h"',
  [DATABASE .. "e.h"] = '#include "host/supervisor/log.h"\n#include "queue/task.h"',
  ["core/host/supervisor/loop.h"] = '#include "host/supervisor/runners/pool.h"',
  ["lua/app/init.lua"] = 'return function(name) return require("app.parts." .. name) end',
  ["lua/app/parts/one.lua"] = 'local util = require "app.util"',
  ["lua/app/util.lua"] = '-- require "app" first',
  [SQL .. "base/a.sql"] = "create or replace function moonq._low() -- see moonq._high",
  [SQL .. "cron/b.sql"] = "create or replace procedure moonq._beside() moonq._low()",
  [SQL .. "claim/c.sql"] = "create or replace function moonq._high() moonq._beside()",
  [SQL .. "cron/owner.sql"] = "delete from moonq._owned",
  [SQL .. "claim/reader.sql"] = "select from moonq._owned for update; update moonq._owned_not",
  [SQL .. "views/d.sql"] = "create or replace view moonq.shown as select moonq._high()",
}

--- Checks the sound tree, with some files replaced or added.
local function check(changes)
  local root = scratch(SOUND)
  for path, contents in pairs(changes) do
    scratch.write(root .. "/" .. path, contents)
  end
  process.output { "cc", "-c", "core/base/a.c", "core/base/b.c", cwd = root }
  local done = process.run { "sh", ".ci/layers.sh", "a.o", "b.o", cwd = root }
  return done.code, done.stdout .. done.stderr
end

local function assert_refused(changes, ...)
  local code, output = check(changes)
  assert.equal(1, code)
  for _, text in ipairs { ... } do
    assert.matches(text, output, 1, true)
  end
end

describe("the check of layers", function()
  it("passes a tree in which everything depends downwards", function()
    assert.same({ 0, "" }, { check {} })
  end)

  it("names the C objects that call each other", function()
    local changes = { ["core/base/a.c"] = "void b(void); void a(void) { b(); }" }
    assert_refused(changes, "A cycle among C objects", "  a.o", "  b.o")
  end)

  it("names the Lua modules in a cycle, even if its requires are lazy or computed", function()
    local changes = { ["lua/app/util.lua"] = 'return function() return require("app") end' }
    assert_refused(changes, "A cycle among Lua modules", "  app\n", "app.parts.one", "app.util")
  end)

  it("names an include of a higher layer, or of the supervisor's other half", function()
    for path, header in pairs {
      ["core/base/x.h"] = "pg/c.h",
      ["core/pg/x.h"] = "queue/task.h",
      ["core/queue/x.h"] = "binding/module.h",
      ["core/binding/json/x.h"] = "host/modules.h",
      [DATABASE .. "x.h"] = "host/supervisor/runners/pool.h",
      [RUNNERS .. "x.h"] = "host/supervisor/database/e.h",
      [RUNNERS .. "y.h"] = "host/supervisor/loop.h",
    } do
      assert_refused(
        { [path] = ('\n#include "%s"'):format(header) },
        path .. ":2: includes " .. header
      )
    end
  end)

  it("names SQL that uses a higher layer, or another of the same height", function()
    for path, name in pairs {
      [SQL .. "base/x.sql"] = "_high",
      [SQL .. "cron/x.sql"] = "_high",
      [SQL .. "workflows/x.sql"] = "_beside",
      [SQL .. "claim/x.sql"] = "shown",
    } do
      local text = ("\nselect moonq._low(), moonq.%s()"):format(name)
      assert_refused({ [path] = text }, path .. ":2: uses " .. name)
    end
  end)

  it("names a write to a table from outside the folder that owns it", function()
    for _, write in ipairs { "\ninsert into", "\nas (update", "delete from\n", "\ntruncate" } do
      local changes = { [SQL .. "claim/x.sql"] = write .. " moonq._owned" }
      assert_refused(changes, "claim/x.sql:2: writes to _owned, which only " .. SQL .. "cron/")
    end
  end)

  it("refuses what it can't place: a relative include, or a folder in no layer", function()
    assert_refused({ ["core/base/x.h"] = '#include "../pg/c.h"' }, "by its path under core/")
    assert_refused({ ["core/new/x.h"] = "int x;" }, "core/new/x.h:1: is in no layer")
    assert_refused({ [SQL .. "new/x.sql"] = "select" }, "new/x.sql:1: is in no layer")
  end)
end)
