return require("_diary").handler {
  limits = { { concurrency = 3 }, { concurrency = 2, per_key = true } },
  run = function(_, linger)
    linger(0.02)
  end,
}
