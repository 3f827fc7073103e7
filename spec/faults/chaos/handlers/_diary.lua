-- Each process appends what it does to a file of its own, timed by the clock since boot. This is
-- the evidence that owes nothing to the queue.
local core = require "moonq.core"
local json = require "moonq.json"
local moonq = require "moonq"

local diary = {}

local PULSE = 0.05

local file

function diary.note(entry)
  file = file or assert(io.open(os.getenv("CHAOS_DIARY") .. "/" .. core.random_id(), "a"))
  entry.at = core.now()
  assert(file:write(json.encode(entry), "\n")):flush()
end

-- Notes the start of a run. One that is killed leaves no last note, so `linger` keeps noting that
-- it is alive. `finish` returns a result that names the run.
function diary.start(task)
  local run = core.random_id()
  local function note(event)
    diary.note { event = event, task = task.id, run = run }
  end
  local function linger(seconds)
    for _ = 1, math.ceil(seconds / PULSE) do
      moonq.sleep(math.min(seconds, PULSE))
      note("alive")
    end
  end
  local function finish(value)
    note("return")
    return { run = run, value = value }
  end
  diary.note {
    event = "start",
    task = task.id,
    run = run,
    type = task.type,
    payload = task.payload,
    scheduled_at = task.scheduled_at,
  }
  return linger, finish
end

-- Notes which claim a task runs under, since that is the moment at which a rate counted it.
function diary.note_claim(task)
  local token = rawget(task, "_token") or task._attempt.token
  diary.note { event = "given", task = task.id, payload = { token = token } }
end

-- Makes a handler whose runs are noted.
function diary.handler(handler)
  local body = handler.run
  function handler.run(task)
    local linger, finish = diary.start(task)
    return finish(body and body(task, linger))
  end
  return handler
end

return diary
