return require("_diary").handler { limits = { { rate = "3/50ms" } } }
