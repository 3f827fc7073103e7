/* web/server.h for Lua. Nothing here waits, and libmicrohttpd never calls into Lua. */
#include "host/httpd/server.h"
#include "host/httpd/socket.h"
#include "host/modules.h"

#include <lauxlib.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define SERVER "moonq.httpd"

static mq_web_server *check_server(lua_State *L) {
  mq_web_server *self = luaL_checkudata(L, 1, SERVER);
  luaL_argcheck(L, self->daemon, 1, "is closed");
  return self;
}

/* listen(host, port) returns a server with its numeric host and port, or nil and a message. */
static int start(lua_State *L) {
  const char *host = luaL_checkstring(L, 1);
  const char *port = luaL_checkstring(L, 2);
  mq_web_server *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (mq_web_server){0};
  luaL_setmetatable(L, SERVER);
  mq_web_socket socket;
  const char *problem = mq_web_listen(&socket, host, port);
  if (!problem && !mq_web_open(self, socket.descriptor)) {
    close(socket.descriptor);
    problem = "libmicrohttpd did not start";
  }
  if (problem) {
    lua_pushnil(L);
    lua_pushstring(L, problem);
    return 2;
  }
  lua_pushstring(L, socket.host);
  lua_pushstring(L, socket.port);
  return 3;
}

static int stop(lua_State *L) {
  mq_web_close(luaL_checkudata(L, 1, SERVER));
  return 0;
}

/* Does the I/O that is ready, and returns what to wait for: a descriptor, "r" and a timeout. */
static int run(lua_State *L) {
  mq_web_server *self = check_server(L);
  double timeout = mq_web_run(self);
  lua_pushinteger(L, mq_web_descriptor(self));
  lua_pushliteral(L, "r");
  lua_pushnumber(L, timeout);
  return 3;
}

/* The next request's id, method, target, body, and those headers that the dashboard reads. */
static int take(lua_State *L) {
  static const char *const names[] = {
      "host",   "authorization",  "cookie",           "if-none-match",
      "origin", "sec-fetch-site", "x-forwarded-host", "x-forwarded-proto",
      NULL};
  const mq_exchange *exchange = mq_web_take(check_server(L));
  if (!exchange) return 0;
  lua_pushinteger(L, exchange->id);
  lua_pushstring(L, exchange->method);
  lua_pushstring(L, exchange->target);
  lua_pushlstring(L, exchange->body, exchange->body_length);
  lua_newtable(L);
  for (const char *const *name = names; *name; name++) {
    lua_pushstring(L, MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, *name));
    lua_setfield(L, -2, *name);
  }
  return 5;
}

/* answer(id, status, headers, body). Nothing raises while the response is without an owner. */
static int answer(lua_State *L) {
  mq_web_server *self = check_server(L);
  lua_Integer id = luaL_checkinteger(L, 2);
  unsigned status = (unsigned)luaL_checkinteger(L, 3);
  luaL_checktype(L, 4, LUA_TTABLE);
  size_t length = 0;
  const char *body = luaL_checklstring(L, 5, &length);
  struct MHD_Response *response =
      MHD_create_response_from_buffer(length, (void *)body, MHD_RESPMEM_MUST_COPY);
  for (lua_pushnil(L); response && lua_next(L, 4); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING && lua_type(L, -1) == LUA_TSTRING)
      MHD_add_response_header(response, lua_tostring(L, -2), lua_tostring(L, -1));
  mq_web_answer(self, id, status, response);
  return 0;
}

/* From now on, SIGTERM and SIGINT only make the returned descriptor readable. */
static int catch_stop(lua_State *L) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  int descriptor = signalfd(-1, &signals, SFD_CLOEXEC);
  if (descriptor < 0) return luaL_error(L, "cannot catch signals");
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  (void)signal(SIGPIPE, SIG_IGN);
  lua_pushinteger(L, descriptor);
  return 1;
}

int mq_open_httpd(lua_State *L) {
  static const luaL_Reg methods[] = {{"run", run},      {"take", take}, {"answer", answer},
                                     {"__close", stop}, {"__gc", stop}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"listen", start}, {"catch_stop", catch_stop}, {NULL, NULL}};
  luaL_newmetatable(L, SERVER);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, functions);
  return 1;
}
