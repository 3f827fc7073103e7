local module = require "spec.support.module"
local moonq = require "moonq"
local programs = require "spec.support.programs"
local sandbox = require "spec.support.sandbox"
local scratch = require "spec.support.scratch"
local testing = require "moonq.testing"
local work = require "moonq.internal.worker.work"

describe("a command", function()
  local q
  setup(function()
    q = sandbox.database { none = print }
  end)

  -- Gives the task after one attempt, and its failure.
  local function run(script, settings, ...)
    q:query("delete from moonq.tasks")
    settings = settings or {}
    settings.command = { "sh", "-c", script, max_output = "1MB" }
    testing.drain { script = settings }
    local task = testing.run("script", ...)
    return task, q:query("select * from moonq.failures where task_id = $1", task.id)[1]
  end

  it("gets the payload, the id, the attempt and the meta, and prints the result", function()
    local script =
      [[printf '[%s, "%s", %s, %s]' "$(cat)" $MOONQ_TASK_ID $MOONQ_ATTEMPT "$MOONQ_META"]]
    local task = run(script, nil, { "é $(x)" }, { meta = { trace = "'\n" } })
    assert.same({ { "é $(x)" }, task.id, 1, { trace = "'\n" } }, task.result)
    assert.same({}, run(script).result[4])
  end)

  it("gets and gives every digit of numbers that Lua can't hold", function()
    local numbers = '{"big": 18446744073709551615, "fine": 1.123456789012345678, "kept": 2.50}'
    local id = module.value(q, "select moonq.enqueue('echo', $1::text::jsonb)", numbers)
    testing.drain { echo = { command = { "cat" } } }
    assert.equal(numbers, module.value(q, "select result::text from moonq.tasks where id = $1", id))
  end)

  it("keeps those digits through `around`, unless that changes the result", function()
    local directory = scratch {
      ["digits.lua"] = 'return { command = { "echo", "[1.123456789012345678]" } }',
      ["_moonq.lua"] = [[return { around = function(task, run)
        local result = run()
        result[2] = task.payload.added
        return result
      end }]],
    }
    local plain, changed = q:enqueue("digits", {}), q:enqueue("digits", { added = 2 })
    testing.drain(directory)
    local sql = "select result::text from moonq.tasks where id = $1"
    assert.equal("[1.123456789012345678]", module.value(q, sql, plain))
    assert.equal("[1.1234567890123457, 2]", module.value(q, sql, changed))
  end)

  it("is done without a result if it prints none, and need not read its stdin", function()
    local task = run("echo", nil, ("x"):rep(1 << 20))
    assert.same({ "done" }, { task.status, task.result })
  end)

  it("fails for good with status 65, and shows users the last line of stderr", function()
    local task = run [[printf 'a trace\r\nNo such panda.\r\n\r\n' >&2; exit 65]]
    assert.same({ "error", "No such panda." }, { task.status, task.user_message })
  end)

  for script, expected in pairs {
    ["echo a >&2; printf b >&2; exit 3"] = {
      "error",
      "sh exited with status 3; its stderr ends: a\nb",
    },
    ["echo dying >&2; kill -KILL $$"] = { "crash", "killed by signal 9; its stderr ends: dying" },
    ["printf '\\377\\000' >&2; exit 1"] = { "error", "its stderr ends: \u{fffd}" },
    ["echo Working; echo 1"] = { "error", "its stdout is not valid JSON" },
    ["printf '%s' '\"\\u0000\"'"] = { "error", "NUL" },
    ["yes"] = { "error", "more than max_output (1048576 bytes) to stdout" },
    ["yes >&2"] = { "error", "to stderr; its stderr ends:" },
  } do
    it("has a failed attempt after: " .. script, function()
      local task, failure = run(script)
      assert.same({ "pending", 1, expected[1] }, { task.status, task.attempt, failure.kind })
      assert.matches(expected[2], failure.message, 1, true)
    end)
  end

  it("is killed with its descendants at its timeout, and its stderr is kept", function()
    local family = programs.family()
    local _, failure = run(family.script .. "echo stuck >&2; sleep 60", { timeout = 1 })
    assert.same({ "timeout", "stuck" }, { failure.kind, failure.log })
    assert.same({}, family:survivors())
  end)

  it("is killed with its descendants when its task is cancelled", function()
    local family, db = programs.family(), module.value(q, "select current_database()::text")
    local cancel = [[psql -h 127.0.0.1 -p $MOONQ_TEST_PORT -U postgres %s \
      -c "select moonq.cancel('$MOONQ_TASK_ID')"; sleep 600]]
    assert.equal("cancelled", run(family.script .. cancel:format(db)).status)
    assert.same({}, family:survivors())
  end)

  it("runs beside its handler's file", function()
    local directory = scratch {
      ["mail/send.lua"] = 'return { command = { "sh", "send.sh", env = { TO = "anna" } } }',
      ["mail/send.sh"] = [[echo "\"$TO\""]],
    }
    testing.drain(directory)
    assert.equal("anna", testing.run("mail.send").result)
  end)

  it("is refused as it loads, with the cause", function()
    for expected, handler in pairs {
      ['cannot run "no-such": it is not on the PATH'] = { command = { "no-such" } },
      ["command must be a list like"] = { command = "python3 resize.py" },
      ["give run or command, not both"] = { command = { "true" }, run = print },
      ["give batch or command, not both"] = { command = { "true" }, batch = {} },
      ['command: unknown option "stdin"'] = { command = { "true", stdin = "" } },
      ["run must be a function, not nil"] = {},
    } do
      module.raises("invalid", expected, work.handlers, { resize = handler })
    end
  end)

  it("does not count the pages that forked processes share more than once", function()
    local script = [[
import os, time
ballast = b"x" * (40 << 20)
children = [os.fork() or (time.sleep(0.4), os._exit(0)) for _ in range(5)]
os.wait()]]
    testing.drain {
      forks = {
        memory = "100MB",
        run = function()
          return moonq.exec({ "python3", "-c", script }).status
        end,
      },
    }
    assert.equal(0, testing.run("forks").result)
  end)
end)
