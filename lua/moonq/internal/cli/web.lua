--- moonq web
local database = require "moonq.internal.cli.database"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"
local web = require "moonq.internal.web"

---@param given table
local function run(given)
  given.token = given.token or (os.getenv("MOONQ_WEB_TOKEN") or ""):match(".+")
  usage.check(web.SETTINGS.check, web.SETTINGS, "web", given)
  local db = database.open(given)
  db:close()
  given.database = db.conninfo
  web.serve(given, terminal.print)
end

return {
  web = {
    description = "It prints its URL, and also serves /metrics and /healthz. Anywhere but on "
      .. "loopback it needs a token, which a browser asks for as the password.",
    examples = { "moonq web", "MOONQ_WEB_TOKEN=... moonq web --listen 0.0.0.0:8420 --read-only" },
    flags = web.FLAGS,
    run = run,
  },
}
