local diary = require "_diary"

return diary.handler { limits = { { rate = "3/50ms" } }, run = diary.note_claim }
