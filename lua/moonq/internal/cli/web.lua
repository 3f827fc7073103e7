--- moonq web
local database = require "moonq.internal.cli.database"
local terminal = require "moonq.internal.cli.terminal"
local usage = require "moonq.internal.cli.usage"
local web = require "moonq.internal.web"

---@param given table
local function run(given)
  if
    given.token and (given.token_file or given.no_token) or given.token_file and given.no_token
  then
    usage.refuse("give only one of --token, --token-file and --no-token")
  elseif not given.no_token then
    given.token = given.token or (os.getenv("MOONQ_WEB_TOKEN") or ""):match(".+")
  end
  usage.check(web.SETTINGS.check, web.SETTINGS, "web", given)
  local db = database.open(given)
  db:close()
  given.database = db.conninfo
  web.serve(given, terminal.print)
end

return {
  web = {
    description = "It also serves /metrics and /healthz. Given a token, it has a browser ask "
      .. "for that as the password. Given none, it makes one, and prints a link that signs in.",
    examples = { "moonq web", "MOONQ_WEB_TOKEN=... moonq web --listen 0.0.0.0:8420 --read-only" },
    flags = web.FLAGS,
    run = run,
  },
}
