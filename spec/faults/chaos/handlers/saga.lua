-- A workflow with a large payload and many undos, which all fall due at once.
return function(task)
  for n = 1, task.payload.steps do
    task:step("step " .. n, function()
      return n
    end, { undo = "saga_undo" })
  end
  task:fail("declined")
end
