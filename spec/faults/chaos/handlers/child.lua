return require("_diary").handler {
  run = function(task)
    return task.payload.side
  end,
}
