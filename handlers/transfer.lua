-- Moves money exactly once: {"from": "anna", "to": "ben", "cents": 250}
-- Its writes commit together with the task's `done`, so no crash or retry can repeat or halve them.
--
--   CREATE TABLE accounts (name text PRIMARY KEY, cents bigint NOT NULL);

-- Locking in one order keeps two opposite transfers from deadlocking.
local LOCK = "SELECT name FROM accounts WHERE name IN ($1, $2) ORDER BY name FOR UPDATE"
local ADD = "UPDATE accounts SET cents = cents + $2 WHERE name = $1 RETURNING cents"

return {
  transactional = true,

  ---@param task moonq.Task
  run = function(task)
    local from, to, cents = task.payload.from, task.payload.to, task.payload.cents
    if math.type(cents) ~= "integer" or cents <= 0 then
      return task:fail("The amount must be a whole number of cents, above zero.")
    end
    if #task.db:query(LOCK, from, to) ~= 2 then
      return task:fail("A transfer needs two different accounts that exist.")
    end
    task.db:query(ADD, to, cents)
    local left = task.db:query(ADD, from, -cents)[1].cents
    if left < 0 then
      return task:fail("There is not enough money in the account.") -- rolls both updates back
    end
    return { left = left }
  end,
}
