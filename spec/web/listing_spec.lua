local database = require "spec.support.database"
local host = require "spec.support.host"
local url = require "moonq.internal.web.url"
local web = require "spec.support.web"

-- Several stretches of each status, with long and short runs of equal keys and some null ones.
local FILL = [[
  set session_replication_role = replica;
  insert into moonq.tasks
    (type, queue, status, priority, limit_key, _wait, error, finished_at, parent_id, _worker)
  select case when n % 41 = 0 then 'rare' else 'type' || n % 3 end,
    case when n % 37 = 0 then 'small' else 'queue' || n % 2 end,
    status, n % 5, nullif(n % 7, 0),
    case status when 'waiting' then (array['line', 'limit'])[1 + n % 2] end,
    case when n % 23 = 0 then 'was 100% refused' end,
    case when status = 'done' and n > 200 then now() - least(n / 70, 15) * interval '1 s' end,
    case when n % 3 = 0 then '00000000-0000-0000-0000-000000000001'::uuid end, nullif(n % 4, 0)
  from unnest(array['pending', 'waiting', 'running', 'done']) status, generate_series(1, 2600) n]]

describe("the dashboard's task list", function()
  local q, site

  setup(function()
    local db = database.create()
    db:psql(FILL)
    q, site = host.connect(db), web.start(db)
  end)

  local function listed(filter)
    local ids, path = {}, url.build("/tasks", filter)
    while path do
      local body = site:body(path)
      for id in body:gmatch('href="/tasks/([%x-]+)">[^<]*<span') do
        table.insert(ids, id)
      end
      path = body:match('rel="next" href="([^"]*)"')
      path = path and web.unescape(path)
    end
    return ids
  end

  local function stored(filter, order)
    local sql = [[
      select array(
        select id::text from moonq.tasks
        where status = coalesce($1, status) and type = coalesce($2, type)
          and queue = coalesce($3, queue) and ($4::text is null or error is not null)
          and ($5::uuid is null or parent_id = $5)
        order by %s
      ) as ids]]
    local f = filter
    return q:query(sql:format(order), f.status, f.type, f.queue, f.error, f.parent_id)[1].ids
  end

  local function check(filter)
    local ids = listed(filter)
    table.sort(ids)
    assert.is_true(#ids > 0)
    assert.same(stored(filter, "id"), ids)
  end

  for _, status in ipairs { "pending", "waiting", "running", "done", false } do
    it(("pages through each match once among %s tasks"):format(status or "all"), function()
      status = status or nil
      check { status = status, type = "rare" }
      check { status = status, queue = "small" }
      check { status = status, type = "rare", queue = "small" }
      check { status = status, error = "100% ref" }
      assert.same({}, listed { status = status, queue = "none" })
    end)
  end

  it("pages through equal keys, missing times, and one task's children", function()
    check { status = "done", queue = "queue1" }
    check { parent_id = "00000000-0000-0000-0000-000000000001", type = "rare" }
  end)

  it("puts the newest first, but pending tasks in the order that they will run", function()
    assert.same(stored({ type = "rare" }, "id desc"), listed { type = "rare" })
    local filter = { status = "pending", type = "type1" }
    assert.same(stored(filter, "queue, priority desc, _seq"), listed(filter))
  end)
end)
