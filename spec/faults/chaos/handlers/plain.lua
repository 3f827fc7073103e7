-- Most are quick, and so get prefetched. Some fail once, and some outlast a lease.
return require("_diary").handler {
  run = function(task, linger)
    if task.attempt == 1 and task.payload.n % 500 == 0 then
      linger(4)
    elseif task.attempt == 1 and task.payload.n % 25 == 0 then
      error("the first attempt fails")
    end
  end,
}
