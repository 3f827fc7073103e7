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
    case status when 'waiting' then (array['line', 'signal'])[1 + n % 2] end,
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
    return site:ids(url.build("/tasks", filter))
  end

  local function stored(filter)
    local sql = [[
      select array(
        select id::text from moonq.tasks t
        where status = coalesce($1, status) and type = coalesce($2, type)
          and queue = coalesce($3, queue) and ($4::text is null or error is not null)
          and ($5::uuid is null or parent_id = $5)
        order by t.id desc
      ) as ids]]
    local f = filter
    return q:query(sql, f.status, f.type, f.queue, f.error, f.parent_id)[1].ids
  end

  local function check(filter)
    local ids = listed(filter)
    assert.is_true(#ids > 0)
    assert.same(stored(filter), ids)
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

  --- Reads the first page, lets `change` move some of its tasks, and reads the others.
  local function page_on(filter, change)
    local path, all = url.build("/tasks", filter), stored(filter)
    local rest = site:link(path, "/tasks%?before=")
    change(table.move(all, 1, 20, 1, {}))
    assert.same(table.move(all, 51, #all, 1, {}), site:ids(rest))
  end

  it("shows each task once when some that ended together are retried between pages", function()
    q:query [[
      insert into moonq.tasks (type, status, finished_at)
      select 'late', 'error', now() from generate_series(1, 120)]]
    page_on({ status = "error" }, function(ids)
      q:query("select moonq.retry(id) from unnest($1::uuid[]) id", ids)
    end)
  end)

  it("shows each child once while they change", function()
    local parent = q:enqueue("order")
    local sql =
      "insert into moonq.tasks (type, parent_id) select 'part', $1 from generate_series(1, 120)"
    q:query(sql, parent)
    page_on({ parent_id = parent }, function(ids)
      q:query("select moonq.cancel(id) from unnest($1::uuid[]) id", ids)
    end)
  end)

  it("finds a task by its payload, keys, meta and short id, whatever spaces are typed", function()
    local settings = { limit_key = "acme", serial_key = "cart", meta = { user = "ann" } }
    local id = q:enqueue("welcome", { to = "Ann@Example.com", sha = "deadbeef0" }, settings)
    for _, query in ipairs {
      "payload=ann%40example.com+",
      "limit_key=acme",
      "serial_key=+cart",
      "meta=user%3Dann&queue=",
      "type=welcome+",
    } do
      assert.same({ id }, site:ids("/tasks?" .. query), query)
    end
    local short = id:sub(-8)
    for query, location in pairs {
      ["find=+" .. short:upper() .. "+"] = "/tasks/" .. id,
      ["find=" .. id] = "/tasks/" .. id,
      ["find=ann%40example.com"] = "/tasks?value=ann%40example.com",
      ["find=deadbeef0"] = "/tasks?value=deadbeef0",
      ["find=acme"] = "/tasks?limit_key=acme",
      ["find=%22sha%22%3A%22deadbeef0%22"] = "/tasks?payload=%22sha%22%3A%22deadbeef0%22",
    } do
      assert.equal(location, site:get("/tasks?" .. query).headers.location)
      assert.matches(short, site:text(location), 1, true)
    end
    assert.equal("/tasks/" .. id, site:get("/tasks/" .. short).headers.location)
  end)

  it("goes back through the same pages", function()
    local path, pages = "/tasks?type=rare", {}
    for i = 1, 3 do
      pages[i], path = path, web.unescape(site:body(path):match('rel="next" href="([^"]*)"'))
    end
    for i = 3, 1, -1 do
      path = site:get(site:link(path, "/tasks%?ending_at=")).headers.location
      assert.equal(pages[i], path)
    end
  end)

  it("takes now and seconds as times, and keeps a form that has a mistake", function()
    local all = stored { type = "rare" }
    assert.same(all, listed { type = "rare", created_after = 86400, created_before = "now" })
    assert.same({}, listed { created_after = "now" })
    local body = site:body("/tasks?type=rare&created_after=yesterday", 400)
    assert.matches('created_after must be.*value="rare".*value="yesterday"', body)
  end)

  it("refuses an unknown filter by its name", function()
    site:shows("/tasks?limitkey=acme", 'unknown option "limitkey" (did you mean "limit_key"?)', 400)
    site:shows("/tasks?name=acme", 'unknown option "name"', 400)
  end)
end)

-- In place of the filter stands one that takes a request's whole time at every 5,000th task.
local SLOW_SEARCH = [[
  insert into moonq.tasks (id, type, status, error)
  select lpad(n::text, 32, '0')::uuid, 'a', 'done',
    case when n % 1000 = 0 then 'rare' when n % 5000 = 1 then 'slow' end
  from generate_series(1, 12000) n;
  create function moonq.is_rare(error text) returns boolean language plpgsql as $$
  begin
    if error = 'slow' then
      perform pg_sleep(0.1);
    end if;
    return error = 'rare';
  end $$;
  create or replace function moonq._conditions(filter jsonb) returns text
  language sql as $$ select 'moonq.is_rare(error)' $$]]

describe("a search of the dashboard's that takes long", function()
  it("shows what it has so far, and goes on from there", function()
    local db = database.create()
    db:psql(SLOW_SEARCH)
    local q, site = host.connect(db), web.start(db)
    local sql = "select array_agg(id order by id desc) as ids from moonq.tasks where error = 'rare'"
    local rare = q:query(sql)[1].ids
    local first = site:body("/tasks?error=rare")
    assert.matches("Keep looking", first)
    assert.matches(rare[1], first, 1, true)
    assert.is_nil(first:find(rare[#rare], 1, true))
    assert.same(rare, site:ids("/tasks?error=rare"))
  end)
end)
