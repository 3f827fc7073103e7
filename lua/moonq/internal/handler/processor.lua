--- Which attempt's handler has the processor, if any. Only `Attempt:step` changes it.
---
--- It is a field and not a local: the collector makes whatever is stored in an old upvalue old as
--- well, and every task's garbage would then wait for a full collection.
---@type { attempt: moonq.Attempt? }
return {}
