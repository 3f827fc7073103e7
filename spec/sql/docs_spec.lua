local database = require "spec.support.database"
local flow = require "spec.support.flow"
local scratch = require "spec.support.scratch"

local db

before_each(function()
  db = database.create()
end)

for _, page in ipairs { "sql", "keys", "limits", "schedules", "retention", "operating" } do
  it(("the examples in docs/%s.md run"):format(page), function()
    local role, ran = db:create_role(), 0
    for language, code in scratch.read("docs/" .. page .. ".md"):gmatch("```(%l+)\n(.-)```") do
      if language == "sql" then
        db:psql((code:gsub("web_app", role)))
      elseif language == "lua" then
        local is_whole = ("\n" .. code):find("\nreturn ")
        flow.declare(
          db,
          { example = is_whole and code or "return function(task) " .. code .. " end" }
        )
      end
      ran = ran + 1
    end
    assert.is_true(ran > 0)
  end)
end
