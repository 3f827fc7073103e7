--- The version of a database's moonq schema.
local core = require "moonq.core"
local errors = require "moonq.internal.util.errors"
local transaction = require "moonq.internal.db.transaction"

local schema = {}

local REFUSED_SCHEMA = "MQ002"

-- See sql/migrate.sql.
local VERSION_IN_CATALOG = [[
  select coalesce(pg_get_expr(adbin, 0)::integer, 1) as version
  from pg_catalog.pg_class c left join pg_catalog.pg_attrdef on adrelid = c.oid and adnum = 1
  where c.oid = to_regclass('moonq._migrations')]]

-- A version whose row has been lost may have been a breaking one.
local NEWER_VERSIONS = [[
  select max(version) as latest, max(version) filter (where breaking) as breaking
  from (
    select version, breaking from moonq._migrations
    union all
    select $2::integer, true where $2 not in (select version from moonq._migrations)
  ) versions where version > $1]]

--- 0 when there is no schema.
---@param db moonq.Connection
---@return integer version
---@return integer? breaking the latest version that this program must not use
function schema.version(db)
  local installed = db:select(VERSION_IN_CATALOG)[1]
  if not installed then
    return 0
  end
  local newer = db:select(NEWER_VERSIONS, core.schema_version, installed.version)[1]
  return newer.latest or installed.version, newer.breaking
end

--- Raises unless this program can work on the schema.
---@param db moonq.Connection
function schema.check(db)
  local version, breaking = schema.version(db)
  if version == 0 then
    errors.raise("schema", "the database has no moonq schema: run `moonq migrate`")
  elseif version < core.schema_version then
    local problem =
      "the database's moonq schema is version %d, and %d is needed: run `moonq migrate`"
    errors.raise("schema", problem, version, core.schema_version)
  elseif breaking then
    local problem =
      "the database's moonq schema is version %d, which moonq %s cannot use: upgrade it"
    errors.raise("schema", problem, version, core.version)
  end
end

-- PostgreSQL has the second from version 17.
local TIMEOUTS = [[
  select name, setting
  from unnest('{statement_timeout, transaction_timeout}'::text[]) name,
    current_setting(name, true) setting
  where setting <> '0']]

--- A role's timeouts are meant for the application: an upgrade takes as long as it must.
---@param db moonq.Connection
local function migrate(db)
  local timeouts = db:select(TIMEOUTS)
  for _, timeout in ipairs(timeouts) do
    db:select("select set_config($1, '0', true)", timeout.name)
  end
  db:query(core.schema_sql())
  for _, timeout in ipairs(timeouts) do
    db:select("select set_config($1, $2, true)", timeout.name, timeout.setting)
  end
end

---@param db moonq.Connection
function schema.migrate(db)
  local ok, problem = pcall(transaction, db, migrate, db)
  if not ok then
    error(
      problem.sqlstate == REFUSED_SCHEMA and errors.new("schema", problem.message) or problem,
      0
    )
  end
end

return schema
