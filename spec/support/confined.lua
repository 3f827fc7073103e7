-- Commands that run a program as a container would. Put the program after their words, or give
-- them to spec.support.host as `under`. Each is nil where this machine doesn't allow it.
--
--   confined.processes(30)       -- it and its descendants may have that many, threads included
--   confined.descriptors(40)     -- each of them may have that many
--   confined.as_pid_1()          -- the program is the command's only child
--   confined.hidden_processes()  -- /proc leaves out those that aren't dumpable
local core = require "moonq.core"

local confined = {}

local function if_allowed(script)
  local words = { "sh", "-c", script .. ' "$@"', "sh" }
  return os.execute(script .. " true 2>/dev/null") and words or nil
end

-- Limits don't bind root, so it becomes a user that has no other process, but may use any file.
local function as_stranger()
  local id = 40000 + core.random_id() % 20000
  return ("setpriv --reuid %d --regid %d --clear-groups --securebits +no_setuid_fixup "):format(
    id,
    id
  ) .. "--inh-caps +dac_override --ambient-caps +dac_override"
end

-- Any other user's processes are counted afresh in a user namespace.
function confined.processes(count)
  local apart = core.user_id() == 0 and as_stranger() or "unshare --map-current-user"
  return if_allowed(("exec %s prlimit --nproc=%d"):format(apart, count))
end

function confined.descriptors(count)
  return if_allowed(("exec prlimit --nofile=%d"):format(count))
end

function confined.as_pid_1()
  return if_allowed("exec unshare --map-root-user --pid --fork --kill-child --mount-proc")
end

function confined.hidden_processes()
  local script =
    [[exec unshare --mount sh -c 'mount -t proc -o hidepid=2 proc /proc && exec "$@"' sh ]]
  return if_allowed(script .. as_stranger())
end

return confined
