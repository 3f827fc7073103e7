/* pg/connection.h for Lua. Nothing here waits: moonq.internal.db.connection does that. */
#include "binding/connection.h"
#include "base/clock.h"
#include "binding/module.h"
#include "binding/results.h"
#include "pg/request.h"
#include "queue/schema.h"

#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

enum { MOST_PARAMETERS = 65535 };

static mq_handle *check_handle(lua_State *L) {
  return luaL_checkudata(L, 1, MQ_HANDLE);
}

static int new_connection(lua_State *L) {
  *(mq_handle *)lua_newuserdatauv(L, sizeof(mq_handle), 0) = (mq_handle){0};
  luaL_setmetatable(L, MQ_HANDLE);
  return 1;
}

static int close_connection(lua_State *L) {
  mq_connection_close(&check_handle(L)->connection);
  return 0;
}

/* open(conninfo, timeout) */
static int open_connection(lua_State *L) {
  mq_connection_open(&check_handle(L)->connection, luaL_checkstring(L, 2), false,
                     mq_now() + luaL_checknumber(L, 3));
  return 0;
}

/* Reads { n = count, string or nil... }. */
static void read_parameters(lua_State *L, int table, mq_statement *statement) {
  lua_getfield(L, table, "n");
  lua_Integer count = luaL_optinteger(L, -1, 0);
  luaL_argcheck(L, count >= 0 && count <= MOST_PARAMETERS, table, "too many parameters");
  const char **values = lua_newuserdatauv(L, (size_t)count * sizeof *values, 0);
  for (lua_Integer i = 0; i < count; i++) {
    int type = lua_rawgeti(L, table, i + 1);
    luaL_argcheck(L, type == LUA_TNIL || type == LUA_TSTRING, table, "a parameter is not text");
    values[i] = lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  statement->count = (int)count;
  statement->values = values;
}

/* Reads { sql = text, kind = "script" or "describe", parameters... }. What the statement
 * points to stays on the stack, or in that table. */
static void read_statement(lua_State *L, int table, mq_statement *statement) {
  static const char *const kinds[] = {"text", "binary", "script", "describe", NULL};
  luaL_checktype(L, table, LUA_TTABLE);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_getfield(L, table, "kind");
  *statement = (mq_statement){.kind = luaL_checkoption(L, -1, "text", kinds)};
  lua_getfield(L, table, "sql");
  statement->sql = luaL_checkstring(L, -1);
  read_parameters(L, table, statement);
}

/* send(timeout, is_ours, statement...). The queue's statements get a transaction if need be. */
static int send_statements(lua_State *L) {
  mq_handle *self = check_handle(L);
  double deadline = mq_now() + luaL_optnumber(L, 2, MQ_NEVER);
  int count = lua_gettop(L) - 3;
  luaL_argcheck(L, count >= 1 && count <= MQ_MOST_STATEMENTS - 2, 4, "too many or no statements");
  luaL_argcheck(L, !self->connection.busy, 1, "is busy");
  mq_statement statements[MQ_MOST_STATEMENTS];
  for (int i = 0; i < count; i++) read_statement(L, 4 + i, &statements[i]);
  self->is_ours = lua_toboolean(L, 3);
  self->first = 0;
  if (self->is_ours)
    self->first = mq_send_in_transaction(&self->connection, statements, count, deadline);
  else
    mq_connection_send(&self->connection, statements, count, deadline);
  return 0;
}

/* What to wait for: a descriptor, "r" or "rw", and a timeout. */
static int push_wait(lua_State *L) {
  mq_wait wait = mq_connection_wait(&check_handle(L)->connection);
  lua_pushinteger(L, wait.descriptor);
  lua_pushstring(L, wait.to_write ? "rw" : "r");
  lua_pushnumber(L, wait.deadline - mq_now());
  return 3;
}

/* Returns nothing once finished, and else what to wait for. */
static int step(lua_State *L) {
  mq_connection *connection = &check_handle(L)->connection;
  return !connection->busy || mq_connection_step(connection) ? 0 : push_wait(L);
}

/* The code, message, sqlstate and detail of the last failure, or nothing after a success. */
static int failure(lua_State *L) {
  static const char *const codes[] = {"",    "invalid", "connection", "timeout",
                                      "sql", "schema",  "fenced"};
  mq_handle *self = check_handle(L);
  mq_error *error = &self->connection.error;
  if (error->code == MQ_ERROR_NONE) return 0;
  if (self->is_ours) mq_schema_explain(error);
  lua_pushstring(L, codes[error->code]);
  lua_pushstring(L, error->message);
  lua_pushstring(L, error->sqlstate[0] ? error->sqlstate : NULL);
  lua_pushstring(L, error->detail[0] ? error->detail : NULL);
  return 4;
}

/* "closed", "busy", "idle", "transaction" or "failed". With true, it first looks for a hang-up. */
static int status(lua_State *L) {
  static const char *const names[] = {"idle", "busy", "transaction", "failed", "closed"};
  mq_connection *connection = &check_handle(L)->connection;
  if (lua_toboolean(L, 2) && !connection->busy) {
    if (connection->owner != getpid()) mq_connection_close(connection);
    mq_connection_step(connection);
  }
  lua_pushstring(L, connection->busy ? "busy" : names[PQtransactionStatus(connection->pg)]);
  return 1;
}

static PGresult *check_result(lua_State *L) {
  mq_handle *self = check_handle(L);
  lua_Integer place = luaL_checkinteger(L, 2) - 1 + self->first;
  bool exists = place >= 0 && place < MQ_MOST_STATEMENTS && self->connection.results[place];
  luaL_argcheck(L, exists, 2, "there is no such result");
  return self->connection.results[place];
}

/* rows(n) returns the nth statement's rows, the types of its columns, and its command tag. */
static int rows(lua_State *L) {
  PGresult *result = check_result(L);
  mq_push_rows(L, result);
  lua_pushstring(L, PQcmdStatus(result));
  return 3;
}

static int parameter_types(lua_State *L) {
  const PGresult *result = check_result(L);
  lua_createtable(L, PQnparams(result), 0);
  for (int i = 0; i < PQnparams(result); i++) {
    lua_pushinteger(L, PQparamtype(result, i));
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

/* As the server told it. A pooler makes one up. */
static int server_pid(lua_State *L) {
  lua_pushinteger(L, PQbackendPID(check_handle(L)->connection.pg));
  return 1;
}

static int clear(lua_State *L) {
  mq_connection_clear(&check_handle(L)->connection);
  return 0;
}

/* The payload of the next notification that has arrived, if any. */
static int notification(lua_State *L) {
  char payload[256];
  PGnotify *next = PQnotifies(check_handle(L)->connection.pg);
  if (!next) return 0;
  (void)snprintf(payload, sizeof payload, "%s", next->extra);
  PQfreemem(next);
  lua_pushstring(L, payload);
  return 1;
}

static int schema_sql(lua_State *L) {
  lua_pushstring(L, mq_schema_sql);
  return 1;
}

/* A positive 62-bit number, for ids and tokens. It leaves room to count up from. */
static int random_id(lua_State *L) {
  uint64_t bits = 0;
  if (getrandom(&bits, sizeof bits, 0) != sizeof bits) return luaL_error(L, "no randomness");
  lua_pushinteger(L, (lua_Integer)(bits >> 2) + 1);
  return 1;
}

/* As host:pid. */
static int process_name(lua_State *L) {
  char host[128] = "";
  gethostname(host, sizeof host - 1);
  lua_pushfstring(L, "%s:%d", host, (int)getpid());
  return 1;
}

void mq_open_connection(lua_State *L) {
  static const luaL_Reg methods[] = {{"open", open_connection},
                                     {"send", send_statements},
                                     {"step", step},
                                     {"wait", push_wait},
                                     {"failure", failure},
                                     {"status", status},
                                     {"rows", rows},
                                     {"parameter_types", parameter_types},
                                     {"server_pid", server_pid},
                                     {"clear", clear},
                                     {"notification", notification},
                                     {"close", close_connection},
                                     {"__close", close_connection},
                                     {"__gc", close_connection},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"connection", new_connection},
                                       {"schema_sql", schema_sql},
                                       {"random_id", random_id},
                                       {"process_name", process_name},
                                       {NULL, NULL}};
  mq_new_class(L, MQ_HANDLE, methods);
  luaL_setfuncs(L, functions, 0);
  lua_pushinteger(L, MQ_SCHEMA_VERSION);
  lua_setfield(L, -2, "schema_version");
}
