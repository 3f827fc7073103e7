return {
  transactional = true,
  run = function(task)
    local undo = task.payload
    task.db:query("insert into effects (task, name) values ($1, $2)", undo.id, undo.step)
  end,
}
