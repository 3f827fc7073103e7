return require("_diary").handler {
  run = function(task, linger)
    linger(0.005)
    assert(task.attempt > 1 or task.payload.n % 11 > 0, "a retry holds the line")
  end,
}
