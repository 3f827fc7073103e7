local scene = require "spec.support.scene"

local s
before_each(function()
  s = scene.new()
end)

-- Runs `body`, in PL/pgSQL, for each new step. In it, `is_shared` says that the host is writing.
local function on_each_step(body)
  s.q:query(([[
    create table shared (task_id uuid, name text);
    create sequence once;
    create function on_step() returns trigger language plpgsql security definer as $$
    declare
      is_shared constant boolean := current_query() like '%%_save_steps(%%';
    begin
      %s;
      return new;
    end $$;
    create trigger on_step before insert on moonq._steps for each row execute function on_step()
  ]]):format(body))
end

local NOTE_SHARED = "insert into public.shared select new.task_id, new.name where is_shared"

-- A host shares commits only while several tasks run. These do until the latch "end" is open.
local function start_busy_host(source)
  s:enqueue_series("held", 4)
  local held = [[return { cooperative = true, run = function() note "began" hold "end" end }]]
  s:start({ held = held, flow = source }, "--concurrency", 8)
  s:await_notes("began", 4)
end

-- A loaded host may decline any step, so these go on until the condition, in SQL, is true.
local STEP_UNTIL = [[
  local stored = "select count(*) from moonq.steps where task_id = $1"
  local n = 0
  repeat
    n = n + 1
    local is_last = task:step("step " .. n, function()
      assert(task.db:query(stored, task.id)[1].count == n - 1, "the last step is not committed")
      return task.db:query("select (%s) and $1::uuid is not null as ok", task.id)[1].ok or nil
    end)
  until is_last]]

local KINDS = {
  ["by itself"] = "return { backoff = 0, run = function(task) %s end }",
  ["as a fiber"] = "return { cooperative = true, run = function(task) %s end }",
  ["in a coroutine of its own"] = [[
    return { cooperative = true, run = function(task) coroutine.wrap(function() %s end)() end }]],
}

describe("a busy host", function()
  for kind, source in pairs(KINDS) do
    it("commits each step before the next begins, for a task that runs " .. kind, function()
      on_each_step(NOTE_SHARED)
      local enough = "select count(*) >= 5 from shared where task_id = $1"
      start_busy_host(source:format(STEP_UNTIL:format(enough)))
      for _, id in ipairs { s:enqueue "flow", s:enqueue "flow", s:enqueue "flow" } do
        assert.equal(1, s:await(id, "done").attempt)
      end
      assert.equal(3, s:value "select count(*) from moonq.steps where value is not null")
      s:open "end"
    end)
  end

  it("leaves a step to its handler if the shared commit is refused", function()
    on_each_step "if is_shared then raise 'refusal %', nextval('public.once'); end if"
    start_busy_host(KINDS["by itself"]:format(STEP_UNTIL:format "select is_called from once"))
    assert.equal(1, s:await(s:enqueue "flow", "done").attempt)
    s:open "end"
  end)

  it("fails the attempt if it can't know whether a step has committed", function()
    on_each_step [[
      if is_shared and nextval('public.once') = 1 then
        perform pg_terminate_backend(pg_backend_pid()), pg_sleep(10);
      end if]]
    start_busy_host(KINDS["by itself"]:format(STEP_UNTIL:format "select is_called from once"))
    local id = s:enqueue "flow"
    assert.equal(2, s:await(id, "done").attempt)
    assert.matches("lost the connection to the database while saving", s:failures(id)[1].message)
    s:open "end"
  end)
end)

describe("a shared commit of steps", function()
  local SAVE = [[
    select moonq._save_steps(
      array_agg(id order by id),
      array_agg(_token + (id is not distinct from $1)::int order by id),
      array_agg('a'::text),
      array_agg(to_jsonb(id) order by id)
    ) from moonq.tasks]]

  local function claim(count)
    s:enqueue_series("flow", count)
    s.q:claim_many { types = { "flow" }, count = count }
    return s:value "select array_agg(id order by id) from moonq.tasks where status = 'running'"
  end

  it("passes over a task with another token, a cancelled one and a locked one", function()
    local ids = claim(4)
    s.q:cancel(ids[2])
    local lock = s:transaction("select from moonq.tasks where id = $1 for share", ids[3])
    assert.same({ false, false, false, true }, s:value(SAVE, ids[1]))
    lock:query "commit"
    assert.same({ ids[4] }, s:value "select array_agg(value) from moonq._steps")
  end)

  it("keeps its tasks from being taken away until it has committed", function()
    claim(1)
    local saving = s:transaction(SAVE, nil)
    assert.is_nil(s:value "select id from moonq.tasks for no key update skip locked")
    saving:query "commit"
  end)
end)
