rockspec_format = "3.0"
package = "moonq"
version = "0.3.0-1"

-- The archive that `make dist` packs into the source rock. A git URL works here too.
source = { url = "moonq-0.3.0.tar.gz" }

description = {
  summary = "A task queue in PostgreSQL, with a worker host for Lua handlers",
  detailed = [[
    Any program enqueues with one SQL statement, inside its own transaction.
    The moonq program runs the Lua handlers, with retries, limits, cron and durable workflows.
  ]],
  license = "MIT",
  labels = { "postgresql", "queue" },
}

supported_platforms = { "linux" }

dependencies = { "lua >= 5.4, < 5.5", "lua-cjson >= 2.1.0", "argparse >= 0.7" }

-- Where Debian's headers are off the usual path, only the library is named; the Makefile asks
-- pg_config for libpq's.
external_dependencies = {
  CRYPTO = { library = "crypto", header = "openssl/hmac.h" },
  CURL = { library = "curl" },
  MICROHTTPD = { library = "microhttpd", header = "microhttpd.h" },
  PQ = { library = "pq" },
  UV = { library = "uv", header = "uv.h" },
}

build = {
  type = "make",
  variables = {
    BUILD = "build/rock",
    CFLAGS = "$(CFLAGS) -I$(CRYPTO_INCDIR) -I$(MICROHTTPD_INCDIR) -I$(UV_INCDIR)",
    LDFLAGS = "-L$(CRYPTO_LIBDIR) -L$(CURL_LIBDIR) -L$(MICROHTTPD_LIBDIR) -L$(PQ_LIBDIR)"
      .. " -L$(UV_LIBDIR)",
    LUA_CFLAGS = "-I$(LUA_INCDIR)",
  },
  install_variables = { BINDIR = "$(BINDIR)", LIBDIR = "$(LIBDIR)", LUADIR = "$(LUADIR)" },
  copy_directories = {},
}
