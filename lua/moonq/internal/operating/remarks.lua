--- What follows from an action and what it passes over, in sentences that the command line and the
--- dashboard share. They hold both before the action and after it.
local remarks = {}

--- For each count of a tally: the sentence for one, and for more.
local SENTENCES = {
  { "undos", "1 undo runs as a result.", "%s undos run as a result." },
  { "lost_undos", "1 undo that is owed will never run.", "%s undos that are owed will never run." },
  {
    "dependants",
    "1 other task is cancelled, because it was to run after one of these.",
    "%s other tasks are cancelled, because they were to run after these.",
  },
  {
    "settings",
    "1 limit, weight or schedule still names a tenant that has no task left.",
    "%s limits, weights or schedules still name a tenant that has no task left.",
  },
  {
    "owes_undo",
    "1 task is left as it is, because deleting it would lose an undo that is owed.",
    "%s tasks are left as they are, because deleting them would lose undos that are owed.",
  },
  {
    "needed",
    "1 task is left as it is, because unfinished work needs it or descends from it.",
    "%s tasks are left as they are, because unfinished work needs them or descends from them.",
  },
  {
    "undo",
    "1 undo is passed over. To include it, name its type.",
    "%s undos are passed over. To include them, name their type.",
  },
  {
    "asleep",
    "1 workflow is left as it is, because a new time does not end its sleep or its wait.",
    "%s workflows are left as they are, because a new time does not end a sleep or a wait.",
  },
  {
    "grown",
    "1 task is left as it is, because it has a child or follow-up that was not counted. Ask again.",
    "%s tasks are left as they are, because they have children or follow-ups that were not counted."
      .. " Ask again.",
  },
  {
    "stale",
    "1 task is left as it is, because it had changed or gone by its turn.",
    "%s tasks are left as they are, because they had changed or gone by their turn.",
  },
}

---@param format_count fun(count: integer): string
---@param ... moonq.ActionTally
---@return { name: string, text: string }[]
function remarks.on(format_count, ...)
  local list = {}
  for _, sentence in ipairs(SENTENCES) do
    local name, one, many = table.unpack(sentence)
    for _, tally in ipairs { ... } do
      local count = tally[name] or 0
      if count > 0 then
        local text = count == 1 and one or many:format(format_count(count))
        table.insert(list, { name = name, text = text })
      end
    end
  end
  return list
end

return remarks
