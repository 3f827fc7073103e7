return { cooperative = true, command = { os.getenv("MOONQ_LUA"), "_program.lua" } }
