-- Feeds an animal in an imaginary zoo:
--   {"action": "feed", "animal": "panda", "food": "kaiserschmarrn"}
-- Without `food`, it gets what it usually eats.
local USUAL_FOOD = { panda = "bamboo", penguin = "herring", sloth = "hibiscus" }

---@param animal string
---@return string
local function usual_food(animal)
  return USUAL_FOOD[animal] or error("nobody knows what a " .. animal .. " eats")
end

return {
  max_attempts = 3,

  -- Try again at once, and after that only once a minute has passed.
  backoff = function(attempt)
    return attempt == 1 and 0 or "1m"
  end,

  ---@param task moonq.Task
  run = function(task)
    local animal = task.payload.animal
    if type(animal) ~= "string" then
      return task:fail("Say which animal to feed.") -- no retry would help
    end
    task:log("looking for the " .. animal)
    if animal == "sloth" and task.attempt == 1 then
      return nil, "the sloth never wakes at the first call" -- retried, as a raised error is
    end
    return { fed = animal, food = task.payload.food or usual_food(animal) }
  end,
}
