/* Its loop is in lua/moonq/internal/runner/. This is the module moonq.internal.channel for that. */
#include "host/runner/runner.h"
#include "base/clock.h"
#include "base/libc.h"
#include "binding/results.h"
#include "host/channel/frame.h"
#include "host/interpreter.h"
#include "host/runner/guard.h"
#include "host/runner/heap.h"
#include "host/runner/permits.h"
#include "queue/outcome.h"
#include "trace/context.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { READ_SIZE = 64 << 10, MEASURE_AFTER_BYTES = 4 << 20 };
static const double WAKE_INTERVAL = 0.005, MEASURE_INTERVAL = 0.01;

static const char *const frame_names[] = {
    "inspect", "serve",   "share",   "task",     "slots",    "flushed", "stepped", "stop",
    "quit",    "outcome", "settle",  "log",      "progress", "emit",    "flush",   "step",
    "excuse",  "began",   "span",    "span_end", "backoff",  "freed",   "refused", "ready",
    "grown",   "type",    "batches", "loaded",   "broken",   NULL};

typedef struct {
  mq_guard guard;
  mq_control *control;
  mq_heap heap;
  lua_State *main;
  mq_frames inbox;
  mq_frames queue; /* of a shared runner's tasks, until each has a slot */
  int running;
  mq_buffer outbox;
  bool has_news;
  double woke_at;
  size_t blameless_heap;
  uint64_t fresh_resident;
  size_t measured_heap;
  double measured_at;
} runner;

static runner *runner_of(lua_State *L) {
  return *(runner **)lua_getextraspace(L);
}

static void wake_supervisor(runner *self) {
  (void)send(MQ_SOCKET_FD, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  self->has_news = false;
  self->woke_at = mq_now();
}

/* The supervisor also looks at the control block unasked, so a busy runner seldom wakes it. */
static void post(runner *self, const mq_frame *frame, double now) {
  mq_frame_write(&self->outbox, frame);
  mq_slice rest = mq_buffer_slice(&self->outbox);
  for (mq_control_write(self->control, &rest); rest.length;
       mq_control_write(self->control, &rest)) {
    wake_supervisor(self);
    usleep(50);
  }
  mq_buffer_drop(&self->outbox, self->outbox.length);
  self->has_news = true;
  if (now - self->woke_at > WAKE_INTERVAL) wake_supervisor(self);
}

/* A runner that has queued tasks to go on with needs no answer yet, so it wakes nobody. */
static bool fill_inbox(runner *self, bool waits) {
  mq_buffer *inbox = &self->inbox.bytes;
  if (self->has_news && self->queue.taken == self->queue.bytes.length) wake_supervisor(self);
  char *end = mq_buffer_reserve(inbox, READ_SIZE);
  ssize_t length =
      recv(MQ_SOCKET_FD, end, inbox->capacity - inbox->length, waits ? 0 : MSG_DONTWAIT);
  if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR)) mq_guard_kill();
  inbox->length += length > 0 ? (size_t)length : 0;
  return waits || length > 0;
}

static bool next_queued(runner *self, mq_frame *frame) {
  return self->running < self->control->slots && mq_frames_take(&self->queue, frame);
}

static bool next_frame(runner *self, mq_frame *frame, bool waits) {
  while (!next_queued(self, frame)) {
    if (!mq_frames_take(&self->inbox, frame)) {
      if (!fill_inbox(self, waits)) return false;
    } else if (frame->kind == MQ_FRAME_TASK && self->guard.is_shared) {
      mq_frame_write(&self->queue.bytes, frame);
    } else {
      break;
    }
  }
  return true;
}

static bool pass_gate(runner *self, const mq_frame *task) {
  uint64_t ticket = task->ticket;
  double now = mq_now();
  atomic_store_explicit(&self->control->running_since, now, memory_order_relaxed);
  if (!atomic_compare_exchange_strong(&self->control->gate, &(uint64_t){ticket}, ticket + 1))
    return false;
  atomic_store_explicit(&self->control->running, ticket, memory_order_release);
  self->running++;
  if (task->parts[2].data)
    post(self, &(mq_frame){.kind = MQ_FRAME_BEGAN, .ticket = ticket, .numbers = {now}}, now);
  return true;
}

/* Pushes a list of tasks, each with its `_token`. */
static void push_batch(lua_State *L, mq_slice records, mq_slice tokens) {
  int64_t token = 0;
  lua_createtable(L, (int)(tokens.length / sizeof token), 0);
  mq_task_row task;
  for (int place = 1; mq_task_row_read(&records, &task); place++) {
    memcpy(&token, tokens.data + (size_t)(place - 1) * sizeof token, sizeof token);
    mq_push_task(L, &task);
    lua_pushinteger(L, token);
    lua_setfield(L, -2, "_token");
    lua_rawseti(L, -2, place);
  }
}

/* Gives the task or the batch on top of the stack its span's context, if it has a span. */
static void set_context(lua_State *L, mq_slice traceparent, mq_slice meta) {
  if (!traceparent.data) return;
  lua_pushlstring(L, traceparent.data, traceparent.length);
  lua_setfield(L, -2, "_traceparent");
  mq_slice state = mq_tracestate_read(meta);
  if (!state.data) return;
  lua_pushlstring(L, state.data, state.length);
  lua_setfield(L, -2, "_tracestate");
}

static int push_frame(lua_State *L, mq_frame frame) {
  lua_pushstring(L, frame_names[frame.kind]);
  lua_pushinteger(L, (lua_Integer)frame.ticket);
  mq_task_row task;
  if (frame.kind == MQ_FRAME_TASK && frame.parts[1].length) {
    push_batch(L, frame.parts[0], frame.parts[1]);
    lua_pushboolean(L, frame.integer != 0);
    lua_setfield(L, -2, "is_rerun");
    set_context(L, frame.parts[2], (mq_slice){0});
    lua_pushnil(L);
  } else if (frame.kind == MQ_FRAME_TASK && mq_task_row_read(frame.parts, &task)) {
    mq_push_task(L, &task);
    set_context(L, frame.parts[2], task.meta);
    lua_pushinteger(L, frame.integer);
  } else {
    for (int i = 0; i < 2; i++) lua_pushlstring(L, frame.parts[i].data, frame.parts[i].length);
  }
  return 4;
}

/* receive(waits) returns a frame's kind and ticket, and then a task and its token, a batch, or else
 * its first two parts. A task that it returns has started. */
static int receive(lua_State *L) {
  runner *self = runner_of(L);
  mq_frame frame;
  do {
    if (!next_frame(self, &frame, lua_toboolean(L, 1))) return 0;
  } while (frame.kind == MQ_FRAME_TASK && !pass_gate(self, &frame));
  self->guard.is_shared |= frame.kind == MQ_FRAME_SHARE;
  return push_frame(L, frame);
}

/* The same, but only for a queued task that now has a slot. */
static int dequeue(lua_State *L) {
  runner *self = runner_of(L);
  for (mq_frame frame; next_queued(self, &frame);)
    if (pass_gate(self, &frame)) return push_frame(L, frame);
  return 0;
}

/* Reads two numbers and then the parts, any of which may be nil, from `first` on. */
static void read_fields(lua_State *L, int first, mq_frame *frame) {
  for (int i = 0; i < 2; i++) frame->numbers[i] = luaL_optnumber(L, first + i, NAN);
  for (int i = 0; i < MQ_FRAME_PARTS; i++) {
    frame->parts[i].data = luaL_optlstring(L, first + 2 + i, NULL, &frame->parts[i].length);
    if (frame->parts[i].length > MQ_LONGEST_PART) luaL_error(L, "the handlers exceed 256 MB");
  }
}

/* send(kind, ticket, integer, number, number, part, part, part) */
static int send_frame(lua_State *L) {
  mq_frame frame = {.kind = luaL_checkoption(L, 1, NULL, frame_names),
                    .ticket = (uint64_t)luaL_optinteger(L, 2, 0),
                    .integer = luaL_optinteger(L, 3, 0)};
  read_fields(L, 4, &frame);
  post(runner_of(L), &frame, mq_now());
  return 0;
}

/* finish(ticket, verdict, delay, took, text, traceback, user_message). `took` may be left out for
 * a task that had the runner to itself. */
static int finish(lua_State *L) {
  runner *self = runner_of(L);
  double now = mq_now();
  mq_frame frame = {.kind = MQ_FRAME_OUTCOME,
                    .ticket = (uint64_t)luaL_checkinteger(L, 1),
                    .integer = luaL_checkoption(L, 2, NULL, mq_verdict_names)};
  read_fields(L, 3, &frame);
  if (isnan(frame.numbers[1])) frame.numbers[1] = now - self->control->running_since;
  self->running--;
  post(self, &frame, now);
  return 0;
}

/* settle(ticket, verdict, delay, place, text, traceback, user_message) ends a task of a batch. */
static int settle(lua_State *L) {
  mq_frame frame = {.kind = MQ_FRAME_SETTLE,
                    .ticket = (uint64_t)luaL_checkinteger(L, 1),
                    .integer = luaL_checkoption(L, 2, NULL, mq_verdict_names)};
  read_fields(L, 3, &frame);
  post(runner_of(L), &frame, mq_now());
  return 0;
}

/* Has the supervisor read what was sent, for a task that is going to wait for the answer. */
static int wake(lua_State *L) {
  runner *self = runner_of(L);
  if (self->has_news) wake_supervisor(self);
  return 0;
}

/* take_answer(kind, ticket) returns the first part of that frame if it has come, for code that
 * can't leave it to `receive`. The other frames stay in the inbox. */
static int take_answer(lua_State *L) {
  runner *self = runner_of(L);
  mq_frame_kind kind = luaL_checkoption(L, 1, NULL, frame_names);
  uint64_t ticket = (uint64_t)luaL_checkinteger(L, 2);
  mq_buffer *inbox = &self->inbox.bytes;
  fill_inbox(self, false);
  mq_slice rest = {inbox->data + self->inbox.taken, inbox->length - self->inbox.taken};
  mq_frame frame;
  for (size_t start = self->inbox.taken; mq_frame_read(&rest, &frame) == MQ_FRAME_WHOLE;
       start = inbox->length - rest.length) {
    if (frame.kind != kind || frame.ticket != ticket) continue;
    lua_pushlstring(L, frame.parts[0].data, frame.parts[0].length);
    memmove(inbox->data + start, rest.data, rest.length);
    inbox->length = start + rest.length;
    return 1;
  }
  return 0;
}

/* The bytes that Lua has taken for the running tasks. */
static int memory_taken(lua_State *L) {
  const runner *self = runner_of(L);
  size_t used = self->heap.used;
  lua_pushinteger(L, used > self->blameless_heap ? (lua_Integer)(used - self->blameless_heap) : 0);
  return 1;
}

/* enter(ticket, thread, memory) comes before a task's code gets the processor. The caller keeps the
 * thread alive until `leave`. */
static int enter(lua_State *L) {
  runner *self = runner_of(L);
  uint64_t ticket = (uint64_t)luaL_checkinteger(L, 1);
  if (self->guard.is_shared) {
    self->control->running_since = mq_now();
    self->control->running = ticket;
  } else {
    self->blameless_heap = self->heap.used;
  }
  atomic_store_explicit(&self->guard.thread, lua_tothread(L, 2), memory_order_release);
  self->heap.overdraft = (size_t)luaL_checkinteger(L, 3);
  self->heap.limit = self->blameless_heap + self->heap.overdraft;
  self->heap.refused = 0;
  self->heap.ran_out = false;
  return 0;
}

/* Lifts the limit on memory, and returns whether the task ran into it. */
static int lift_limit(lua_State *L) {
  runner *self = runner_of(L);
  self->heap.limit = SIZE_MAX;
  lua_pushboolean(L, self->heap.ran_out || self->heap.refused);
  return 1;
}

/* The end of `enter`. Returns as `lift_limit` does. */
static int leave(lua_State *L) {
  runner *self = runner_of(L);
  atomic_store_explicit(&self->guard.thread, self->main, memory_order_release);
  atomic_store_explicit(&self->control->running, 0, memory_order_release);
  return lift_limit(L);
}

static uint64_t measure(runner *self) {
  self->measured_at = mq_now();
  self->measured_heap = self->heap.used;
  return mq_resident_bytes(getpid());
}

/* load(body, ...) calls what loads a handler. The memory that it takes is nobody's fault. */
static int load(lua_State *L) {
  runner *self = runner_of(L);
  uint64_t before = measure(self);
  int status = lua_pcall(L, lua_gettop(L) - 1, 1, 0);
  self->control->resident = measure(self);
  self->fresh_resident += self->control->resident - (self->fresh_resident ? before : 0);
  self->blameless_heap = self->heap.used;
  lua_pushboolean(L, status == LUA_OK);
  lua_insert(L, -2);
  return 2;
}

/* has_grown(allowance) says, between tasks, whether the runner is due to be replaced. */
static int has_grown(lua_State *L) {
  runner *self = runner_of(L);
  if (self->heap.used < self->measured_heap + MEASURE_AFTER_BYTES &&
      mq_now() < self->measured_at + MEASURE_INTERVAL)
    return 0;
  uint64_t allowance = (uint64_t)luaL_checkinteger(L, 1);
  uint64_t resident = measure(self);
  if (resident > self->fresh_resident + allowance) {
    lua_gc(L, LUA_GCCOLLECT);
    malloc_trim(0);
    resident = measure(self);
    allowance /= 2;
  }
  if (!self->guard.is_shared) self->control->resident = resident;
  lua_pushboolean(L, resident > self->fresh_resident + allowance);
  return 1;
}

/* shutdown() gives whether the host is shutting down, and when the runner itself was last told to.
 */
static int shutdown_state(lua_State *L) {
  const mq_control *control = runner_of(L)->control;
  lua_pushboolean(L, control->is_stopping);
  lua_pushnumber(L, control->terminated_at);
  return 2;
}

/* set_stuck(is_stuck) says whether all of its programs are waiting for a process. */
static int set_stuck(lua_State *L) {
  runner *self = runner_of(L);
  bool is_stuck = lua_toboolean(L, 1);
  if (is_stuck == (self->control->stuck_since > 0)) return 0;
  self->control->stuck_since = is_stuck ? mq_now() : 0;
  wake_supervisor(self);
  return 0;
}

/* change_directory(path) returns as os.remove does. */
static int change_directory(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  return luaL_fileresult(L, chdir(path) == 0, path);
}

/* os.exit, but it first says where it was called. */
static int exit_with_trace(lua_State *L) {
  mq_guard *guard = &runner_of(L)->guard;
  int code = lua_isboolean(L, 1) ? !lua_toboolean(L, 1) : (int)luaL_optinteger(L, 1, 0);
  guard->thread = L;
  mq_guard_trace(guard);
  (void)fflush(NULL);
  _exit(code);
}

static int open_channel(lua_State *L) {
  static const luaL_Reg functions[] = {{"receive", receive},
                                       {"dequeue", dequeue},
                                       {"send", send_frame},
                                       {"finish", finish},
                                       {"enter", enter},
                                       {"leave", leave},
                                       {"lift_limit", lift_limit},
                                       {"load", load},
                                       {"has_grown", has_grown},
                                       {"exit", exit_with_trace},
                                       {"settle", settle},
                                       {"wake", wake},
                                       {"take_answer", take_answer},
                                       {"memory_taken", memory_taken},
                                       {"shutdown", shutdown_state},
                                       {"set_stuck", set_stuck},
                                       {"change_directory", change_directory},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, MQ_SOCKET_FD);
  lua_setfield(L, -2, "descriptor");
  return 1;
}

static void prepare_process(void) {
  prctl(PR_SET_NAME, "moonq-runner");
  close(MQ_CONTROL_FD);
  fcntl(MQ_PERMITS_FD, F_SETFD, FD_CLOEXEC);
  fcntl(MQ_SOCKET_FD, F_SETFD, FD_CLOEXEC);
  fcntl(MQ_SOCKET_FD, F_SETFL, 0);
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
}

int mq_runner_main(void) {
  static const luaL_Reg preloads[] = {{"moonq.internal.channel", open_channel},
                                      {"moonq.internal.permits", mq_open_permits},
                                      {NULL, NULL}};
  runner *self = mq_allocate(sizeof *self); /* the guard's thread uses it until the exit */
  self->heap.limit = SIZE_MAX;
  self->control = self->guard.control = mq_control_map(MQ_CONTROL_FD);
  prepare_process();
  if (!self->control || !mq_guard_start(&self->guard) ||
      !(self->main = lua_newstate(mq_heap_allocate, &self->heap))) {
    perror("moonq: cannot start a runner");
    _exit(1);
  }
  self->heap.overdrawn_at = &self->control->overdrawn_at;
  *(runner **)lua_getextraspace(self->main) = self;
  self->guard.thread = self->main;
  int code =
      mq_interpret(self->main, &(mq_program){"moonq.internal.runner", preloads, (char *[]){NULL}});
  self->guard.thread = NULL;
  lua_close(self->main);
  return code;
}
