-- It leaves its process group, which makes it the hardest kind to find once its reaper is dead.
return { command = { "setsid", "--wait", os.getenv("MOONQ_LUA"), "_program.lua" } }
