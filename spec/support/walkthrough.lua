-- Follows a page of the manual as a reader would, in an empty directory.
--
--   walkthrough(markdown, { DATABASE_URL = db.url })   -- returns how many commands it ran
--
-- A block whose first line is a comment with a path is saved there. In a `console` block each `$`
-- line must succeed and print the lines below it, in order but perhaps among others; `…` matches
-- anything. An `sh` block is a server in a second terminal; unless it is moonq, the page itself has
-- to wait for it. Any other block is an error.
local cli = require "spec.support.cli"
local process = require "spec.support.process"
local scratch = require "spec.support.scratch"

-- Each command gets a shell of its own, with the variables and the directory of the last.
local STEP = [[
  set -a; . "$0"; cd "$HERE"; exec 2>&1
  eval "$1" || exit
  HERE=$PWD; export -p >"$0"]]

local function pattern_of(line)
  return "\n" .. line:gsub("%p", "%%%0"):gsub("…", "[^\n]*") .. "%f[\n]"
end

local function check_output(command, expected, output)
  local text, from = "\n" .. output .. "\n", 1
  for line in expected:gmatch("[^\n]+") do
    local _, last = text:find(pattern_of(line), from)
    from = assert(last, ("`%s` did not print `%s`, but:\n%s"):format(command, line, output)) + 1
  end
end

return function(markdown, variables)
  local state, count = scratch { state = "" } .. "/state", 0
  local env = cli.command(nil, { env = variables }).env
  env.HERE, env.LUA_PATH, env.LUA_CPATH = scratch(), false, false
  env.PATH =
    table.concat({ process.BUILD .. "/bin", os.getenv("PG_BINDIR"), os.getenv("PATH") }, ":")
  local function step(command, stdin)
    return { "bash", "-c", STEP, state, command, env = env, stdin = stdin, timeout = 90 }
  end

  for language, code in markdown:gmatch("```(%l+)\n(.-)```") do
    local path = code:match("^[-#<!]+ ([%w_/]+%.%l+)[ >-]*\n")
    if path then
      process.output(step(("mkdir -p $(dirname %s) && cat >%s"):format(path, path), code))
    elseif language == "sh" then
      local server = process.spawn(step("exec " .. code))
      if code:find("^moonq ") then
        server:wait_for(" started ", 60) -- `moonq dev` first creates a database, on the disk
      end
    else
      assert(language == "console", "a block is neither a file nor commands:\n" .. code)
      for command, expected in ("\n" .. code):gsub("\n%$ ", "\n\0"):gmatch("\0([^\n]*)([^\0]*)") do
        check_output(command, expected, process.output(step(command)))
        count = count + 1
      end
    end
  end
  return count
end
