return require("_diary").handler {
  cooperative = true,
  run = function(task, linger)
    task:progress(0.5)
    linger(0.03)
  end,
}
