return require("_diary").handler {
  transactional = true,
  run = function(task, linger)
    task.db:query("insert into effects (task, name) values ($1, 'only')", task.id)
    linger(0.002)
    assert(task.attempt > 1 or task.payload.n % 7 > 0, "the first attempt is rolled back")
  end,
}
