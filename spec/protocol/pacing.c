/* A worker's claimer, wake-ups and recorder as a Lua module, for pacing_spec.lua. There is no
 * database and no clock: the spec gives every reply, and sets the time. It is built with
 * clock_gettime defined as spec_clock. */
#include "queue/claim.h"
#include "queue/recorder.h"
#include "queue/schema.h"
#include "queue/wakeups.h"

#include <lauxlib.h>
#include <stdlib.h>

static double now;
static mq_worker worker;
static mq_claimer claimer;
static mq_wakeups wakeups;
static mq_recorder recorder;
static mq_write write_under_way;
static mq_callback callback;

int spec_clock(clockid_t clock, struct timespec *time) {
  (void)clock;
  *time = mq_timespec(now);
  return 0;
}

/* No write here is refused. The real one is in the file that embeds the whole schema. */
mq_error_kind mq_error_kind_of(const char *sqlstate) {
  (void)sqlstate;
  abort();
}

static double field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  double value = lua_isboolean(L, -1) ? lua_toboolean(L, -1) : lua_tonumber(L, -1);
  lua_pop(L, 1);
  return value;
}

static int reset(lua_State *L) {
  (void)L;
  mq_worker_free(&worker);
  mq_wakeups_reset(&wakeups);
  mq_cursors_free(&claimer.cursors);
  claimer = (mq_claimer){.worker = &worker};
  recorder = (mq_recorder){.worker = &worker};
  wakeups.watched = &recorder.gathering.watched;
  return 0;
}

static int set_time(lua_State *L) {
  now = luaL_checknumber(L, 1);
  return 0;
}

/* reply(columns) answers the last request. Each value is in PostgreSQL's binary format. */
static int reply(lua_State *L) {
  PGresult *results[MQ_MOST_STATEMENTS] = {0};
  lua_pushnil(L);
  for (int i = 0; lua_next(L, 1); i++, lua_pop(L, 1)) {
    size_t length = 0;
    char *value = (char *)lua_tolstring(L, -1, &length);
    results[i] = PQmakeEmptyPGresult(NULL, PGRES_TUPLES_OK);
    PQsetResultAttrs(results[i], 1, &(PGresAttDesc){.name = (char *)lua_tostring(L, -2)});
    PQsetvalue(results[i], 0, 0, value, (int)length);
  }
  callback.on_reply(callback.context, &(mq_reply){.results = results});
  for (int i = 0; i < MQ_MOST_STATEMENTS; i++) PQclear(results[i]);
  return 0;
}

/* fail(sqlstate) answers the last request with an error, and starts a new session. */
static int fail(lua_State *L) {
  mq_error error = {.code = MQ_ERROR_SQL};
  (void)snprintf(error.sqlstate, sizeof error.sqlstate, "%s", luaL_checkstring(L, 1));
  callback.on_reply(callback.context, &(mq_reply){.error = &error});
  mq_claimer_rewind(&claimer);
  return 0;
}

/* claim(count) returns how many tasks it asks for, and the cursor that it sends. */
static int claim(lua_State *L) {
  mq_request request = {0};
  mq_claimer_claim(&claimer, &(mq_claim){.wanted = (int)luaL_checkinteger(L, 1)}, &request);
  callback = request.callback;
  const mq_buffer *cursor = &request.parameters[request.parameter_count - 1];
  lua_pushinteger(L, claimer.wanted);
  lua_pushlstring(L, cursor->data, cursor->length);
  mq_request_free(&request);
  return 2;
}

static int notify(lua_State *L) {
  mq_wakeups_note(&wakeups, luaL_checkstring(L, 1), now);
  return 0;
}

/* advance(readiness) returns the statement that it sends, if any, and its last parameter. */
static int advance(lua_State *L) {
  mq_readiness readiness = {.is_idle = field(L, "is_idle") > 0,
                            .claimed = (uint64_t)field(L, "claimed"),
                            .claimed_at = field(L, "claimed_at")};
  mq_request request = {0};
  mq_wakeups_advance(&wakeups, &worker, readiness, &(mq_alarm){.now = now}, &request);
  if (!request.count) return 0;
  callback = request.callback;
  lua_pushstring(L, request.statements[0].sql);
  lua_pushboolean(L, request.parameters[request.parameter_count - 1].data[0]);
  mq_request_free(&request);
  return 2;
}

/* Returns the state, whether it has been told to claim since the last call, and if it polls. A
 * claim that may wait is "soon". */
static int look(lua_State *L) {
  static const char *const names[] = {"unarmed", "following", "raising", "leading", "polling"};
  lua_pushstring(L, names[wakeups.state]);
  if (wakeups.has_plain_work && !wakeups.has_work)
    lua_pushliteral(L, "soon");
  else
    lua_pushboolean(L, wakeups.has_work);
  lua_pushboolean(L, mq_wakeups_poll_at(&wakeups, now) < MQ_NEVER);
  wakeups.has_work = wakeups.has_plain_work = false;
  return 3;
}

/* finish { id = its last byte, fails, no_prefetch, serial_key, parent_id } */
static int finish(lua_State *L) {
  mq_task *task = mq_allocate(sizeof *task + MQ_UUID_SIZE);
  task->record[MQ_UUID_SIZE - 1] = (char)field(L, "id");
  task->row = (mq_task_row){.id = task->record,
                            .no_prefetch = field(L, "no_prefetch") > 0,
                            .serial_key = mq_slice_of(field(L, "serial_key") > 0 ? "key" : NULL),
                            .parent_id = mq_slice_of(field(L, "parent_id") > 0 ? "id" : NULL)};
  task->outcome.verdict = field(L, "fails") > 0 ? MQ_ERROR : MQ_DONE;
  LIST_INSERT_HEAD(&worker.tasks, task, of_worker);
  mq_recorder_add(&recorder, task);
  return 0;
}

/* Returns how many outcomes it sends now. */
static int write_outcomes(lua_State *L) {
  mq_request request = {0};
  mq_recorder_write(&recorder, &write_under_way, (mq_write_options){.may_gather = true},
                    &(mq_alarm){.now = now}, &request);
  callback = request.callback;
  mq_request_free(&request);
  lua_pushinteger(L, write_under_way.tasks.count);
  return 1;
}

int luaopen_pacing(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"reset", reset},          {"fail", fail},   {"claim", claim},
      {"set_time", set_time},    {"reply", reply}, {"notify", notify},
      {"advance", advance},      {"look", look},   {"finish", finish},
      {"write", write_outcomes}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
