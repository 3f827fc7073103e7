/* What the command line needs from the program around it. */
#include "binding/queue.h"
#include "binding/trace.h"
#include "host/interpreter.h"
#include "host/modules.h"
#include "host/snapshot.h"
#include "host/supervisor/settings.h"

#include <lauxlib.h>

/* Each of these leaves the value on the stack. */
static const char *text_field(lua_State *L, const char *name) {
  return lua_getfield(L, 1, name) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
}

static double number_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return luaL_checknumber(L, -1);
}

static bool boolean_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_toboolean(L, -1);
}

/* Takes a table with the fields of mq_settings, which the command line has checked. */
static int supervise(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  mq_snapshot_take(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_getfield(L, 1, "id");
  mq_settings settings = {.id = luaL_checkinteger(L, -1)};
  settings.name = text_field(L, "name");
  settings.database = text_field(L, "database");
  settings.listen_database = text_field(L, "listen_database");
  settings.directory = text_field(L, "directory");
  settings.home = text_field(L, "home");
  settings.health_host = text_field(L, "health_host");
  settings.health_port = text_field(L, "health_port");
  settings.concurrency = (int)number_field(L, "concurrency");
  lua_getfield(L, 1, "connections");
  settings.connections = (int)lua_tointeger(L, -1);
  settings.lease = number_field(L, "lease");
  settings.grace = number_field(L, "grace");
  settings.poll = number_field(L, "poll");
  settings.drain = boolean_field(L, "drain");
  settings.logs_json = boolean_field(L, "logs_json");
  lua_getfield(L, 1, "tracer");
  settings.tracer = mq_to_tracer(L, -1);
  settings.tracing_warnings = text_field(L, "tracing_warnings");
  mq_buffer queues = {0};
  lua_getfield(L, 1, "queues");
  mq_read_names(L, lua_gettop(L), &queues); /* nothing raises from here on, so it can't leak */
  settings.queues = mq_buffer_slice(&queues);
  lua_pushinteger(L, mq_supervise(&settings));
  mq_buffer_free(&queues);
  return 1;
}

int mq_open_host(lua_State *L) {
  char path[PATH_MAX];
  mq_find_executable(L, path);
  lua_newtable(L);
  lua_pushstring(L, path);
  lua_setfield(L, -2, "executable");
  lua_pushcfunction(L, supervise);
  lua_setfield(L, -2, "supervise");
  return 1;
}
