-- The clock gives a step a value that no second run of it could repeat.
local now = require("moonq.core").now

local function record(task, name, detail)
  task:transaction(name, function(tx)
    tx:query("insert into effects values ($1, $2, $3)", task.id, name, detail)
  end)
end

return require("_diary").handler {
  run = function(task, linger)
    local began = task:step("begin", now)
    record(task, "first", { began = began })
    linger(0.01)
    task:sleep("rest", 0.2)
    local slept = task:step("wake", now) - began
    local children = assert(task:await_all {
      task:spawn("left", "child", { parent = task.id, side = "left" }),
      task:spawn("right", "child", { parent = task.id, side = "right" }),
    })
    local heard = { children[1].value, children[2].value, (task:wait_signal("go")) }
    record(task, "second", { began = began, slept = slept, heard = table.concat(heard, " ") })
  end,
}
