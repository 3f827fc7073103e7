local database = require "spec.support.database"

local db

-- The arithmetic needs no tables and changes nothing, so one bare database serves every spec.
setup(function()
  db = database.create { empty = true }
  db:psql("create schema moonq;\n\\i sql/functions/cron/expressions.sql")
end)

local function sql(script)
  return db:psql(script)
end

local function utc(expression)
  return ([[to_char((%s) at time zone 'UTC', 'YYYY-MM-DD HH24:MI')]]):format(expression)
end

local function next_call(cron, zone, after)
  return ("moonq._cron_next('%s', '%s', %s)"):format(cron, zone, after)
end

-- The ticks after a UTC time must begin with `expected`.
local function assert_ticks(cron, zone, after, expected)
  local call, columns = ("'%sZ'"):format(after), {}
  for index = 1, #expected do
    call = next_call(cron, zone, call)
    columns[index] = utc(call)
  end
  assert.equal(table.concat(expected, "|"), sql("select " .. table.concat(columns, ", ")))
end

local function latest(cron, zone, since, till)
  local call = "moonq._cron_latest('%s', '%s', '%sZ', '%sZ')"
  return sql("select " .. utc(call:format(cron, zone, since, till)))
end

local function assert_refused(message, call)
  local outcome = sql(([[
    create function pg_temp.outcome() returns text language plpgsql as $$
    begin
      perform moonq.%s;
      return 'accepted';
    exception when invalid_parameter_value then
      return sqlerrm;
    end $$;
    select pg_temp.outcome()]]):format(call))
  assert.matches("^cron: ", outcome)
  assert.matches(message, outcome, 1, true)
end

describe("a cron expression", function()
  -- 1 January 2025 is a Wednesday.
  for _, case in ipairs {
    { "*/15 * * * *", "2025-01-01 00:15", "2025-01-01 00:30" },
    { "10-20/7,59 0 * * *", "2025-01-01 00:10", "2025-01-01 00:17", "2025-01-01 00:59" },
    { "5/30 * * * *", "2025-01-01 00:05", "2025-01-01 00:35", "2025-01-01 01:05" },
    { " 05  9\t* * * ", "2025-01-01 09:05" },
    { "0 0 1 FEB,October *", "2025-02-01 00:00", "2025-10-01 00:00" },
    { "0 0 * * 7", "2025-01-05 00:00", "2025-01-12 00:00" },
    { "0 0 * * sun-sun", "2025-01-05 00:00", "2025-01-12 00:00" },
    { "0 0 * * Sat-SUN", "2025-01-04 00:00", "2025-01-05 00:00", "2025-01-11 00:00" },
    { "0 0 31 * *", "2025-01-31 00:00", "2025-03-31 00:00" },
    { "0 0 29 2 *", "2028-02-29 00:00", "2032-02-29 00:00" },
    { "0 0 L * *", "2025-01-31 00:00", "2025-02-28 00:00", "2025-03-31 00:00", "2025-04-30 00:00" },
    { "0 0 l-2 * *", "2025-01-29 00:00", "2025-02-26 00:00" },
    { "0 0 15,L,L-0 2 *", "2025-02-15 00:00", "2025-02-28 00:00", "2026-02-15 00:00" },
    { "0 0 L-30 * *", "2025-03-01 00:00", "2025-05-01 00:00" },
    { "0 0 L-28 2 *", "2028-02-01 00:00", "2032-02-01 00:00" },
    { "0 0 L 1 sun", "2025-01-05 00:00", "2025-01-12 00:00" },
    { "@yearly", "2026-01-01 00:00" },
    { "@annually", "2026-01-01 00:00" },
    { "@monthly", "2025-02-01 00:00" },
    { "@weekly", "2025-01-05 00:00" },
    { "@DAILY", "2025-01-02 00:00" },
    { "@midnight", "2025-01-02 00:00" },
    { "@hourly", "2025-01-01 01:00" },
  } do
    it(("%q fires next at %s"):format(case[1], case[2]), function()
      assert_ticks(case[1], "UTC", "2025-01-01 00:00", { table.unpack(case, 2) })
    end)
  end

  it("matches either day when both day fields are restricted", function()
    assert_ticks("0 0 13 * fri", "UTC", "2025-01-09", { "2025-01-10 00:00", "2025-01-13 00:00" })
  end)

  it("needs both days when one day field begins with *", function()
    assert_ticks("0 0 */2 * fri", "UTC", "2025-01-01", { "2025-01-03 00:00", "2025-01-17 00:00" })
  end)

  it("finds a Sunday 29 February forty years away", function()
    assert_ticks("0 0 29 2 */7", "UTC", "2088-03-01", { "2128-02-29 00:00" })
  end)

  it("means the zone by a name that is also an abbreviation", function()
    assert_ticks("0 12 * * *", "CET", "2025-07-01", { "2025-07-01 10:00" })
    assert_ticks("0 12 * * *", "eet", "2025-07-01", { "2025-07-01 09:00" })
  end)

  it("fires at the same instants whatever the session's settings", function()
    local tick = next_call("30 2 * * *", "America/New_York", "'2025-03-08 12:00Z'")
    local last = "moonq._cron_latest('30 2 * * *', 'America/New_York', %s, '2025-11-03Z')"
    local found = sql(([[
      set timezone = 'Pacific/Chatham'; set datestyle = 'SQL, DMY';
      set intervalstyle = 'sql_standard'; set search_path = '';
      select %s, %s]]):format(utc(tick), utc(last:format(tick))))
    assert.equal("2025-03-09 07:00|2025-11-02 07:30", found)
  end)
end)

describe("when New York's clocks change, a schedule", function()
  local function assert_new_york(cron, after, ...)
    assert_ticks(cron, "America/New_York", after, { ... })
  end

  it("fires a repeated time the first time only", function()
    assert_new_york("30 1 * * *", "2025-11-02", "2025-11-02 05:30", "2025-11-03 06:30")
    assert_new_york("30 1 * * *", "2025-11-02 06:10", "2025-11-03 06:30")
  end)

  it("fires skipped times once, at the end of the gap", function()
    assert_new_york("30 2 * * *", "2025-03-09", "2025-03-09 07:00", "2025-03-10 06:30")
    assert_new_york("0,30 2,3 * * *", "2025-03-09", "2025-03-09 07:00", "2025-03-09 07:30")
  end)

  it("keeps its pace if the minute or the hour is a wildcard", function()
    assert_new_york("*/15 * * * *", "2025-03-09 06:45", "2025-03-09 07:00", "2025-03-09 07:15")
    assert_new_york("*/15 * * * *", "2025-11-02 05:45", "2025-11-02 06:00", "2025-11-02 06:15")
    assert_new_york("30 * * * *", "2025-11-02 05:00", "2025-11-02 05:30", "2025-11-02 06:30")
    assert_new_york("*/30 2 * * *", "2025-03-09", "2025-03-10 06:00")
  end)

  it("finds the same ticks from months before", function()
    assert_new_york("30 2 9 3 *", "2024-07-01", "2025-03-09 07:00")
    assert_new_york("30 1 2 11 *", "2025-01-01", "2025-11-02 05:30", "2026-11-02 06:30")
  end)
end)

describe("the latest missed tick", function()
  it("is found after a year of downtime", function()
    local found = latest("* * * * *", "Europe/Vienna", "2025-01-01", "2026-01-01 10:20:30")
    assert.equal("2026-01-01 10:20", found)
  end)

  it("may be at either end of the downtime", function()
    assert.equal("2025-01-01 00:00", latest("@daily", "UTC", "2025-01-01", "2025-01-01 23:59:59"))
    assert.equal("2025-01-09 00:00", latest("@daily", "UTC", "2025-01-01", "2025-01-09"))
  end)
end)

describe("a schedule is refused", function()
  for _, case in ipairs {
    { "0 25 * * *", "cron: hour 25 is out of range (0 to 23)" },
    { "60 * * * *", "minute 60 is out of range (0 to 59)" },
    { "0 0 0 * *", "day of month 0 is out of range (1 to 31)" },
    { "0 0 * 1-13 *", "month 13 is out of range (1 to 12)" },
    { "0 0 * * 8", "day of week 8 is out of range (0 to 7)" },
    { "99999999999999999999 * * * *", "minute 99999999999999999999 is out of range" },
    { "*/0 * * * *", "minute step 0 is out of range (1 to 60)" },
    { "*/90 * * * *", "minute step 90 is out of range (1 to 60)" },
    { "0 22-2 * * *", "hour range 22-2 runs backwards" },
    { "0 0 * * jan", 'day of week "jan" is not a number (0 to 7) or a name such as sun' },
    { "0 0 L-31 * *", "in L-N, the number 31 is out of range (0 to 30)" },
    { "0 0 25-L * *", 'day of month "25-L" is not L or L-N' },
    { "0 0 L/2 * *", 'day of month "L/2" is not L or L-N' },
    { "0 0 LW * *", 'day of month "LW" is not L or L-N' },
    { "0 0 * * 5L", 'day of week "5L" is not a number' },
    { "0 0 L-29 2 *", "never fires: month 2 has no day of month L-29" },
    { "0 0 ? * *", 'day of month "?" is not *, a value or a range' },
    { "1-2-3 * * * *", 'minute "1-2-3" is not *, a value or a range' },
    { "1,,2 * * * *", 'minute "1,,2" has a stray comma' },
    { "* * * * * *", '"* * * * * *" has 6' },
    { "", "expected 5 fields" },
    { "@reboot", 'unknown shorthand "@reboot"' },
    { "0 0 31 2 *", "never fires: month 2 has no day of month 31" },
    { "* 2 8-14 3 */7", "never fires: the clocks of America/New_York skip hour 2" },
  } do
    it(("with the expression %q"):format(case[1]), function()
      assert_refused(case[2], ("_cron_check('%s', 'America/New_York')"):format(case[1]))
    end)
  end

  for _, zone in ipairs { "Mars/Olympus", "+02", "UTC+3", "PDT", "Europe", "localtime", "" } do
    it(("with the zone %q"):format(zone), function()
      local message = ('unknown time zone "%s"'):format(zone)
      assert_refused(message, ("_cron_check('@daily', '%s')"):format(zone))
    end)
  end

  it("with a null or an endless time", function()
    assert_refused("the expression is null", "_cron_check(null, 'UTC')")
    assert_refused("the time zone is null", "_cron_check('@daily', null)")
    assert_refused("finite time, not null", "_cron_next('@daily', 'UTC', null)")
    assert_refused("finite time, not infinity", "_cron_latest('@daily', 'UTC', now(), 'infinity')")
  end)

  it("in none of the server's IANA zones", function()
    local accepted = sql([[
      select count(moonq._cron_check('0 0 29 2 *', name)) from pg_timezone_names
      where name ~ '^[A-Z]' and name <> 'Factory']])
    assert.is_true(tonumber(accepted) > 300)
  end)
end)

describe("random schedules agree with a minute-by-minute reference", function()
  local random = math.random

  -- A field's text and its values. Most items hold `focus`, so that ticks fall near the change.
  local function random_field(low, high, focus, wildcard_chance)
    local items, values = {}, {}
    local function add(text, first, last, step)
      items[#items + 1] = step > 1 and text .. "/" .. step or text
      for value = first, last, step do
        values[#values + 1] = value
      end
    end
    if random() < wildcard_chance then
      add("*", low, high, random(3) == 1 and random(2, (high - low) // 2) or 1)
    else
      for _ = 1, random(2) do
        local first = random(4) == 1 and random(low, high) or focus
        local last = random(2) == 1 and first or random(first, high)
        add(first .. "-" .. last, first, last, random(3))
      end
    end
    return table.concat(items, ","), "'{" .. table.concat(values, ",") .. "}'"
  end

  local function random_schedule(wall)
    local year, month, day, hour = wall:match("(%d+)%-0?(%d+)%-0?(%d+) 0?(%d+)")
    local texts, values = {}, {}
    texts[1], values[1] = random_field(0, 59, random(0, 3) * 15, 0.25)
    texts[2], values[2] = random_field(0, 23, (tonumber(hour) - random(0, 1)) % 24, 0.25)
    texts[3], values[3] = random_field(1, 31, tonumber(day), 0.6)
    if not texts[3]:find("^%*") and random(2) == 1 then
      local length = os.date("*t", os.time { year = year, month = month + 1, day = 0 }).day
      local before = math.min(math.abs(length - day + random(-1, 1)), 30)
      local other = random(31)
      texts[3] = ("%d,L%s"):format(other, before > 0 and "-" .. before or "")
      values[3] = ("'{%d,%d}'"):format(other, -1 - before)
    end
    texts[4], values[4] = random_field(1, 12, tonumber(month), 0.8)
    texts[5], values[5] = random_field(0, 6, random(0, 6), 0.7)
    return table.concat(texts, " "), table.concat(values, ", ")
  end

  local function random_probes(change)
    local seconds = { -1e-6, 0, -60 * random(4000) }
    for _, reach in ipairs { 3600, 7200, 200000 } do
      seconds[#seconds + 1] = random(-reach, reach)
      seconds[#seconds + 1] = 900 * (random(-reach, reach) // 900)
    end
    local probes = "array(select timestamptz '%s' + s * interval '1 s' from unnest(array[%s]) s)"
    return probes:format(change, table.concat(seconds, ", "))
  end

  local SCHEDULES, PROBES = 25, 9

  -- Each change is written as the wall time at which it came, with the offset that it ended.
  for seed, case in ipairs {
    { "America/New_York", "2025-03-09 02:00-05", "2025-11-02 02:00-04" },
    { "Australia/Lord_Howe", "2025-04-06 02:00+11", "2025-10-05 02:00+10:30" },
    { "Asia/Kathmandu", "1986-01-01 00:00+05:30" },
    { "Pacific/Chatham", "2025-04-06 03:45+13:45", "2025-09-28 02:45+12:45" },
    { "America/St_Johns", "2010-03-14 00:01-03:30", "2010-11-07 00:01-02:30" },
    { "America/Sao_Paulo", "2018-02-18 00:00-02", "2018-11-04 00:00-03" },
    { "America/Havana", "2025-03-09 00:00-05", "2025-11-02 01:00-04" },
    { "Pacific/Apia", "2011-12-30 00:00-10" },
    { "Pacific/Kwajalein", "1969-10-01 00:00+11" },
    { "Antarctica/Troll", "2025-03-30 01:00+00", "2025-10-26 03:00+02" },
    { "CET", "2025-10-26 03:00+02" },
  } do
    local zone = case[1]
    for _, change in ipairs { table.unpack(case, 2) } do
      it(("around %s in %s"):format(change, zone), function()
        math.randomseed(seed)
        local script = {
          "\\i spec/support/cron_reference.sql",
          ("call pg_temp.watch('%s', '%s');"):format(zone, change),
        }
        local check = "select pg_temp.verdicts('%s', '%s', pg_temp.ticks('%s', %s), %s);"
        for _ = 1, SCHEDULES do
          local cron, values = random_schedule(change)
          script[#script + 1] = check:format(cron, zone, cron, values, random_probes(change))
        end
        local faults, agreed = (sql(table.concat(script, "\n")) .. "\n"):gsub("ok\n", "")
        assert.equal("", faults)
        assert.equal(SCHEDULES * PROBES, agreed)
      end)
    end
  end
end)
