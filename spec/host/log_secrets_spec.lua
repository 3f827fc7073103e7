local cli = require "spec.support.cli"
local scene = require "spec.support.scene"

local SECRET = "made_up_secret"

local CASTING_TRIGGER = [[
  create function public.cast_token() returns trigger language plpgsql as
    'begin perform (new.payload ->> ''token'')::integer; return null; end';
  create trigger cast_token after update on moonq.tasks for each row when (new.status = '%s')
  execute function public.cast_token()]]

describe("a payload stays out of the host's log", function()
  local s, id

  before_each(function()
    s = scene.new()
    id = s:enqueue("reset", { token = SECRET }, { max_attempts = 1 })
  end)

  local function assert_logged(text, handler)
    local worker = s:start { reset = handler or scene.EMPTY }
    worker:wait_for("failed[^\n]*" .. text)
    assert.not_matches(SECRET, worker.stderr)
  end

  it("when a constraint refuses its outcome", function()
    s.db:psql "alter table moonq.tasks add constraint has_result check (status <> 'done')"
    assert_logged "has_result"
  end)

  it("when a trigger can't read a value in it", function()
    s.db:psql(CASTING_TRIGGER:format "done")
    assert_logged 'for type integer: "%.%.%."'
  end)

  it("when that trigger refuses its claim", function()
    s.db:psql(CASTING_TRIGGER:format "running")
    s.q:claim { types = "reset" }
    local worker = s:start { reset = scene.EMPTY }
    worker:wait_for "kind=refusal[^\n]*for type integer"
    assert.not_matches(SECRET, worker.stderr)
  end)

  it("when a constraint refuses the handler's own row, which it can see in `detail`", function()
    s.db:psql "create table public.tokens (token text constraint is_blank check (token = ''))"
    assert_logged(
      "is_blank",
      [[return function(task)
      local sql = "insert into tokens values ($1)"
      local _, problem = pcall(task.db.query, task.db, sql, task.payload.token)
      note("detail", problem.detail)
      error(problem)
    end]]
    )
    assert.matches(SECRET, s:notes("detail")[1])
    assert.equal("error", s.q:get(id).status)
  end)
end)

it("the address of a database is not repeated when it is given in the wrong place", function()
  local addresses = { "postgresql://app:" .. SECRET .. "@db/shop", "host=db password=" .. SECRET }
  for _, address in ipairs(addresses) do
    for _, words in ipairs {
      { "work", address },
      { "show", address },
      { "migrate", address },
      { "work", "--lease", address },
      { address, "work" },
    } do
      local done = cli.on().run(table.unpack(words))
      assert.equal(2, done.code)
      assert.not_matches(SECRET:sub(1, 7), done.stdout .. done.stderr)
    end
  end
end)
