-- Batches under a rate, of which the larger ones split.
local diary = require "_diary"

return {
  batch = { size = 8, wait = "20ms" },
  limits = { { rate = "8/100ms" } },
  run = function(batch)
    for _, task in ipairs(batch) do
      local _, finish = diary.start(task)
      diary.note_claim(task)
      if #batch <= 2 then
        task:complete(finish())
      end
    end
    assert(#batch <= 2, "the batch is split")
  end,
}
