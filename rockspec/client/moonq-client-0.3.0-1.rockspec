rockspec_format = "3.0"
package = "moonq-client"
version = "0.3.0-1"

-- The archive that `make dist` packs into the source rock. A git URL works here too.
source = { url = "moonq-0.3.0.tar.gz" }

description = {
  summary = "Enqueues moonq tasks from any Lua, on the application's own PostgreSQL connection",
  detailed = "Pure Lua for LuaJIT and Lua 5.1 to 5.5, with adapters for pgmoon, Lapis and LuaSQL.",
  license = "MIT",
  labels = { "postgresql", "queue", "openresty" },
}

dependencies = { "lua >= 5.1", "lua-cjson >= 2.1.0" }

build = {
  type = "builtin",
  modules = {
    ["moonq.client"] = "lua/moonq/client.lua",
    ["moonq.internal.client.codec"] = "lua/moonq/internal/client/codec.lua",
    ["moonq.internal.client.numbers"] = "lua/moonq/internal/client/numbers.lua",
    ["moonq.internal.client.queue"] = "lua/moonq/internal/client/queue.lua",
    ["moonq.internal.client.sql"] = "lua/moonq/internal/client/sql.lua",
    ["moonq.internal.producer.checks"] = "lua/moonq/internal/producer/checks.lua",
    ["moonq.internal.producer.chunks"] = "lua/moonq/internal/producer/chunks.lua",
    ["moonq.internal.producer.columns"] = "lua/moonq/internal/producer/columns.lua",
    ["moonq.internal.producer.output"] = "lua/moonq/internal/producer/output.lua",
    ["moonq.internal.util.errors"] = "lua/moonq/internal/util/errors.lua",
    ["moonq.internal.util.kinds"] = "lua/moonq/internal/util/kinds.lua",
    ["moonq.internal.util.methods"] = "lua/moonq/internal/util/methods.lua",
    ["moonq.internal.util.options"] = "lua/moonq/internal/util/options.lua",
    ["moonq.internal.util.position"] = "lua/moonq/internal/util/position.lua",
    ["moonq.internal.util.refusals"] = "lua/moonq/internal/util/refusals.lua",
    ["moonq.internal.util.unicode"] = "lua/moonq/internal/util/unicode.lua",
    ["moonq.internal.util.units"] = "lua/moonq/internal/util/units.lua",
  },
  copy_directories = {},
}
