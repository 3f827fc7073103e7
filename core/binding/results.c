#include "binding/results.h"

#include <lauxlib.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BOOL = 16, INT8 = 20, INT2 = 21, INT4 = 23, OID = 26, FLOAT4 = 700, FLOAT8 = 701 };

/* Lua's reader takes a point whatever the locale, which strtod doesn't. */
static void push_float(lua_State *L, const char *text) {
  lua_Number value = text[0] == 'N' ? NAN : INFINITY;
  if (lua_stringtonumber(L, text + (text[0] == '-'))) {
    value = lua_tonumber(L, -1);
    lua_pop(L, 1);
  }
  lua_pushnumber(L, text[0] == '-' ? -value : value);
}

static void push_value(lua_State *L, const PGresult *result, int row, int column) {
  const char *text = PQgetvalue(result, row, column);
  Oid type = PQftype(result, column);
  if (type == BOOL)
    lua_pushboolean(L, text[0] == 't');
  else if (type == INT2 || type == INT4 || type == INT8 || type == OID)
    lua_pushinteger(L, strtoll(text, NULL, 10));
  else if (type == FLOAT4 || type == FLOAT8)
    push_float(L, text);
  else
    lua_pushlstring(L, text, (size_t)PQgetlength(result, row, column));
}

void mq_push_rows(lua_State *L, const PGresult *result) {
  int rows = PQntuples(result);
  int columns = PQnfields(result);
  lua_createtable(L, rows, 0);
  for (int row = 0; row < rows; row++) {
    lua_createtable(L, 0, columns);
    for (int column = 0; column < columns; column++) {
      if (PQgetisnull(result, row, column))
        lua_pushnil(L);
      else
        push_value(L, result, row, column);
      lua_setfield(L, -2, PQfname(result, column));
    }
    lua_rawseti(L, -2, row + 1);
  }
  lua_createtable(L, 0, columns);
  for (int column = 0; column < columns; column++) {
    lua_pushinteger(L, PQftype(result, column));
    lua_setfield(L, -2, PQfname(result, column));
  }
}

static void put_digits(char *end, int count, int64_t value) {
  for (; count > 0; count--, value /= 10) *--end = (char)('0' + value % 10);
}

/* As 2026-03-08T07:00:00Z, with microseconds if there are any. */
static void push_time(lua_State *L, int64_t since_2000) {
  enum { MILLION = 1000000, EPOCH = 946684800 };
  char text[] = "0000-00-00T00:00:00.000000Z";
  int64_t microseconds = (since_2000 % MILLION + MILLION) % MILLION;
  time_t seconds = since_2000 / MILLION - (since_2000 % MILLION < 0) + EPOCH;
  struct tm utc = {0};
  gmtime_r(&seconds, &utc);
  put_digits(text + 4, 4, abs(utc.tm_year + 1900));
  put_digits(text + 7, 2, utc.tm_mon + 1);
  put_digits(text + 10, 2, utc.tm_mday);
  put_digits(text + 13, 2, utc.tm_hour);
  put_digits(text + 16, 2, utc.tm_min);
  put_digits(text + 19, 2, utc.tm_sec);
  put_digits(text + 26, 6, microseconds);
  if (microseconds == 0) text[19] = 'Z';
  lua_pushlstring(L, text, microseconds ? sizeof text - 1 : 20);
}

/* Null leaves the field out. */
static void set_text(lua_State *L, const char *name, mq_slice text) {
  if (!text.data) return;
  lua_pushlstring(L, text.data, text.length);
  lua_setfield(L, -2, name);
}

static void set_id(lua_State *L, const char *name, const char *id) {
  char text[MQ_UUID_TEXT_SIZE];
  if (id) set_text(L, name, (mq_slice){mq_uuid_text(text, id), sizeof text - 1});
}

static void set_integer(lua_State *L, const char *name, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

void mq_push_task(lua_State *L, const mq_task_row *task) {
  lua_createtable(L, 0, 12);
  set_id(L, "id", task->id);
  set_id(L, "parent_id", task->parent_id.data);
  set_text(L, "type", task->type);
  set_text(L, "queue", task->queue);
  set_text(L, "limit_key", task->limit_key);
  set_text(L, "serial_key", task->serial_key);
  set_text(L, "_meta", task->meta);
  set_text(L, "payload", task->payload);
  set_integer(L, "priority", task->priority);
  set_integer(L, "attempt", task->attempt);
  set_integer(L, "max_attempts", task->max_attempts);
  if (task->has_steps) {
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "_has_steps");
  }
  push_time(L, task->scheduled_at);
  lua_setfield(L, -2, "scheduled_at");
  push_time(L, task->created_at);
  lua_setfield(L, -2, "created_at");
}
