/* Drives the protocol over one connection, for moonq.internal.worker.driver, which does the
 * waiting.
 *
 * A method that may send a request returns whether it did. Lua then waits for the connection, and
 * calls `receive`. All memory belongs to a userdata, except a request's, and nothing raises between
 * the building of a request and its freeing. */
#include "binding/queue.h"
#include "binding/connection.h"
#include "binding/module.h"
#include "binding/results.h"
#include "queue/claim.h"
#include "queue/lease.h"
#include "queue/recorder.h"
#include "queue/schema.h"
#include "queue/upkeep.h"
#include "queue/wakeups.h"

#define DRIVER "moonq.core.driver"
#define CLAIM "moonq.core.claim"

typedef struct {
  mq_handle *handle;
  double timeout;
  bool out_of_memory;
  mq_callback callback;
  mq_worker worker;
  mq_claimer claimer;
  mq_upkeep upkeep;
  mq_wakeups wakeups;
} driver;

/* A claimed task. Outcomes are written one at a time, so each has a recorder to itself. */
typedef struct {
  mq_task *task;
  mq_recorder recorder;
  mq_write write;
} claim;

static driver *check_driver(lua_State *L) {
  return luaL_checkudata(L, 1, DRIVER);
}

static claim *check_claim(lua_State *L) {
  claim *self = luaL_checkudata(L, 2, CLAIM);
  luaL_argcheck(L, self->task, 2, "has been collected");
  return self;
}

static mq_slice optional_text(lua_State *L, int index) {
  mq_slice text = {0};
  text.data = luaL_optlstring(L, index, NULL, &text.length);
  return text;
}

static int check_memory(lua_State *L, driver *self) {
  if (!self->out_of_memory) return 0;
  self->out_of_memory = false;
  return luaL_error(L, "not enough memory");
}

static mq_request new_request(driver *self) {
  return (mq_request){.out_of_memory = &self->out_of_memory};
}

static int send_request(lua_State *L, driver *self, mq_request *request) {
  self->callback = request->callback;
  self->handle->is_ours = true;
  if (request->count && !self->out_of_memory)
    mq_request_send(request, &self->handle->connection, mq_now() + self->timeout);
  mq_request_free(request);
  check_memory(L, self);
  lua_pushboolean(L, request->count > 0);
  return 1;
}

static int receive(lua_State *L) {
  driver *self = check_driver(L);
  mq_callback_run(self->callback, &self->handle->connection);
  self->callback = (mq_callback){0};
  return check_memory(L, self);
}

/* driver(connection, timeout, prunes) */
static int new_driver(lua_State *L) {
  mq_handle *handle = luaL_checkudata(L, 1, MQ_HANDLE);
  double timeout = luaL_checknumber(L, 2);
  double prune_at = lua_toboolean(L, 3) ? 0 : MQ_NEVER;
  driver *self = lua_newuserdatauv(L, sizeof *self, 2);
  mq_buffer empty = {.out_of_memory = &self->out_of_memory};
  *self = (driver){.handle = handle,
                   .timeout = timeout,
                   .worker = {.out_of_memory = &self->out_of_memory},
                   .claimer = {.worker = &self->worker},
                   .wakeups = mq_wakeups_new(&self->out_of_memory),
                   .upkeep = {.lease = MQ_NEVER, .prune_at = prune_at}};
  self->worker.types = self->worker.attempts = self->worker.queues = empty;
  luaL_setmetatable(L, DRIVER);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  return 1;
}

static int free_driver(lua_State *L) {
  driver *self = check_driver(L);
  mq_wakeups_reset(&self->wakeups);
  mq_cursors_free(&self->claimer.cursors);
  mq_worker_free(&self->worker);
  return 0;
}

void mq_read_names(lua_State *L, int index, mq_buffer *array) {
  mq_buffer_free(array);
  if (!lua_istable(L, index)) return;
  mq_array_begin(array, MQ_TEXT);
  for (int i = 1; lua_rawgeti(L, index, i) == LUA_TSTRING; i++, lua_pop(L, 1))
    mq_array_add(array, mq_slice_of(lua_tostring(L, -1)));
  lua_pop(L, 1);
}

/* begin(token, name, lease, types, attempts, queues) begins a search, under leases of its own. */
static int begin(lua_State *L) {
  driver *self = check_driver(L);
  mq_worker *worker = &self->worker;
  self->claimer.token = luaL_checkinteger(L, 2);
  const char *name = luaL_checkstring(L, 3);
  lua_pushvalue(L, 3);
  lua_setiuservalue(L, 1, 2);
  worker->name = name;
  worker->lease = luaL_checknumber(L, 4);
  luaL_checktype(L, 6, LUA_TTABLE);
  mq_read_names(L, 5, &worker->types);
  mq_read_names(L, 7, &worker->queues);
  mq_array_begin(&worker->attempts, MQ_INT4);
  for (int i = 1; lua_rawgeti(L, 6, i) == LUA_TNUMBER; i++, lua_pop(L, 1))
    mq_array_add_integer(&worker->attempts, lua_tointeger(L, -1));
  mq_claimer_wake(&self->claimer);
  self->wakeups.has_work = self->wakeups.has_plain_work = false;
  return check_memory(L, self);
}

static int rewind_claimer(lua_State *L) {
  mq_claimer_rewind(&check_driver(L)->claimer);
  return 0;
}

/* Tasks that are still here never reached Lua, so their claim is as good as lost. */
static int void_claim(lua_State *L) {
  driver *self = check_driver(L);
  for (mq_task *task; (task = self->claimer.claimed.first); mq_task_free(task))
    self->claimer.lost_token = task->token;
  mq_request request = new_request(self);
  mq_claimer_void(&self->claimer, &(mq_alarm){.now = MQ_NEVER}, &request);
  return send_request(L, self, &request);
}

/* Has the next `void` undo the last claim, whether or not its reply has come. */
static int abandon(lua_State *L) {
  driver *self = check_driver(L);
  self->claimer.lost_token = self->claimer.token;
  return 0;
}

/* search(count) */
static int search(lua_State *L) {
  driver *self = check_driver(L);
  mq_request request = new_request(self);
  mq_claimer_search(&self->claimer, (int)luaL_checkinteger(L, 2), &request);
  return send_request(L, self, &request);
}

/* start(id), in place of a search */
static int start(lua_State *L) {
  driver *self = check_driver(L);
  mq_slice id = mq_slice_of(luaL_checkstring(L, 2));
  mq_request request = new_request(self);
  mq_claimer_start(&self->claimer, id, &request);
  return send_request(L, self, &request);
}

static void set_batch_fields(lua_State *L, const mq_task_row *row) {
  lua_pushboolean(L, row->is_limited);
  lua_setfield(L, -2, "is_limited");
  if (!row->batch_limit) return;
  lua_pushinteger(L, row->batch_limit);
  lua_setfield(L, -2, "batch_limit");
}

/* Returns what the search found, as a list of { task, handle, is_limited, batch_limit }, and their
 * token. */
static int claimed(lua_State *L) {
  driver *self = check_driver(L);
  lua_createtable(L, self->claimer.claimed.count, 0);
  for (int i = 1; self->claimer.claimed.first; i++) {
    mq_task *task = self->claimer.claimed.first;
    lua_createtable(L, 0, 4);
    mq_push_task(L, &task->row);
    lua_setfield(L, -2, "task");
    set_batch_fields(L, &task->row);
    claim *handle = lua_newuserdatauv(L, sizeof *handle, 1);
    *handle = (claim){.recorder = {.worker = &self->worker}};
    luaL_setmetatable(L, CLAIM);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    lua_setfield(L, -2, "handle");
    lua_rawseti(L, -2, i);
    mq_task_move(task, NULL, NULL);
    handle->task = task;
  }
  lua_pushinteger(L, self->claimer.token);
  return 2;
}

/* Lua finalizes the newest objects first, so the driver still has the task. */
static int free_claim(lua_State *L) {
  claim *self = luaL_checkudata(L, 1, CLAIM);
  if (self->task) mq_task_free(self->task);
  self->task = NULL;
  return 0;
}

static int check_drained(lua_State *L) {
  driver *self = check_driver(L);
  mq_request request = new_request(self);
  mq_claimer_check_drained(&self->claimer, &request);
  return send_request(L, self, &request);
}

/* sweep(contact). It counts as idle, since a search starts afresh and pays for what is left over.
 */
static int sweep(lua_State *L) {
  driver *self = check_driver(L);
  mq_request request = new_request(self);
  mq_upkeep_sweep(&self->upkeep, luaL_checknumber(L, 2), &request);
  return send_request(L, self, &request);
}

/* arm(payload) first takes in that notification, and the others that have come. */
static int arm(lua_State *L) {
  driver *self = check_driver(L);
  if (lua_isstring(L, 2)) mq_wakeups_note(&self->wakeups, lua_tostring(L, 2), mq_now());
  mq_wakeups_read(&self->wakeups, self->handle->connection.pg);
  mq_request request = new_request(self);
  mq_readiness idle = {
      .is_idle = true, .claimed = self->claimer.count, .claimed_at = self->claimer.claimed_at};
  mq_wakeups_advance(&self->wakeups, &self->worker, idle, &(mq_alarm){.now = mq_now()}, &request);
  return send_request(L, self, &request);
}

/* The locks are forgotten in any case, since a session that has ended took them along. */
static int disarm(lua_State *L) {
  driver *self = check_driver(L);
  mq_request request = new_request(self);
  mq_wakeups_disarm(&self->wakeups, false, &request);
  if (PQtransactionStatus(self->handle->connection.pg) != PQTRANS_IDLE) request.count = 0;
  self->wakeups.is_outdated = true; /* the next wait may be for other types */
  return send_request(L, self, &request);
}

static void set_number(lua_State *L, const char *name, double number) {
  lua_pushnumber(L, number);
  lua_setfield(L, -2, name);
}

/* Returns { due_at, sweep_at, arm_at, is_drained, has_chores, has_more }. */
static int status(lua_State *L) {
  driver *self = check_driver(L);
  const mq_wakeups *wakeups = &self->wakeups;
  double poll_at = mq_wakeups_poll_at(wakeups, self->claimer.claimed_at);
  lua_createtable(L, 0, 6);
  bool has_work = wakeups->has_work || wakeups->has_plain_work; /* a caller is waiting for it */
  set_number(L, "due_at", has_work ? 0 : fmin(self->claimer.wake_at, poll_at));
  set_number(L, "sweep_at", self->upkeep.sweep_at);
  set_number(L, "arm_at", wakeups->arm_at);
  lua_pushboolean(L, self->claimer.is_drained && !self->upkeep.has_more);
  lua_setfield(L, -2, "is_drained");
  lua_pushboolean(L, self->upkeep.has_more);
  lua_setfield(L, -2, "has_chores");
  lua_pushboolean(L, self->claimer.has_more);
  lua_setfield(L, -2, "has_more");
  return 1;
}

/* log(claim, line) */
static int log_line(lua_State *L) {
  mq_outcome_log(&check_claim(L)->task->outcome, optional_text(L, 3));
  return check_memory(L, check_driver(L));
}

/* progress(claim, fraction, user_message) only notes them. */
static int progress(lua_State *L) {
  mq_outcome *outcome = &check_claim(L)->task->outcome;
  mq_outcome_progress(outcome, luaL_optnumber(L, 3, NAN), optional_text(L, 4));
  return check_memory(L, check_driver(L));
}

/* renew(claim) also writes any new progress. */
static int renew(lua_State *L) {
  driver *self = check_driver(L);
  mq_task *task = check_claim(L)->task;
  mq_request request = new_request(self);
  mq_lease_renew_own(task, &request);
  if (task->outcome.has_progress) mq_add_progress(task, &request);
  task->outcome.has_progress = false;
  return send_request(L, self, &request);
}

/* finish(claim, verdict, delay, text, traceback, user_message, batch_limit) sets the outcome,
 * replacing any. */
static int finish(lua_State *L) {
  mq_outcome *outcome = &check_claim(L)->task->outcome;
  mq_buffer *texts[] = {&outcome->text, &outcome->traceback, &outcome->user_message};
  outcome->verdict = luaL_checkoption(L, 3, NULL, mq_verdict_names);
  outcome->delay = luaL_optnumber(L, 4, NAN);
  outcome->batch_limit = (int)luaL_optinteger(L, 8, 0);
  outcome->is_replacement = false;
  for (int i = 0; i < 3; i++) {
    mq_buffer_free(texts[i]);
    mq_buffer_set(texts[i], optional_text(L, 5 + i));
  }
  return check_memory(L, check_driver(L));
}

/* write(claim, ends_lease) writes the outcome, or what has replaced one that was refused. */
static int write_outcome(lua_State *L) {
  driver *self = check_driver(L);
  claim *handle = check_claim(L);
  mq_request request = new_request(self);
  mq_recorder_add(&handle->recorder, handle->task);
  mq_recorder_write(&handle->recorder, &handle->write, (mq_write_options){0}, &(mq_alarm){0},
                    &request);
  if (lua_toboolean(L, 3)) mq_lease_leave_own(handle->task, &request);
  return send_request(L, self, &request);
}

static int is_fenced(lua_State *L) {
  lua_pushboolean(L, check_claim(L)->task->outcome.is_fenced);
  return 1;
}

/* error_kind(sqlstate) answers as moonq._error_kind does. */
static int error_kind(lua_State *L) {
  static const char *const names[] = {
      [MQ_TRANSIENT] = "transient", [MQ_BROKEN] = "broken", [MQ_REFUSAL] = "refusal"};
  lua_pushstring(L, names[mq_error_kind_of(luaL_checkstring(L, 1))]);
  return 1;
}

void mq_open_queue(lua_State *L) {
  static const luaL_Reg methods[] = {{"receive", receive},
                                     {"begin", begin},
                                     {"void", void_claim},
                                     {"abandon", abandon},
                                     {"search", search},
                                     {"start", start},
                                     {"claimed", claimed},
                                     {"check_drained", check_drained},
                                     {"sweep", sweep},
                                     {"arm", arm},
                                     {"disarm", disarm},
                                     {"status", status},
                                     {"log", log_line},
                                     {"progress", progress},
                                     {"renew", renew},
                                     {"finish", finish},
                                     {"write", write_outcome},
                                     {"is_fenced", is_fenced},
                                     {"rewind", rewind_claimer},
                                     {"__gc", free_driver},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"driver", new_driver}, {"error_kind", error_kind}, {NULL, NULL}};
  mq_new_class(L, DRIVER, methods);
  mq_new_class(L, CLAIM, (luaL_Reg[]){{"__gc", free_claim}, {NULL, NULL}});
  luaL_setfuncs(L, functions, 0);
}
