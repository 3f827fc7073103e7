#include "host/runner/permits.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/thread.h"
#include "binding/connection.h"
#include "binding/module.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define PERMIT "moonq.permit"

enum { BATON = 0, NO_PERMIT = 0, UNCAPPED = -1 };

/* Seconds that a connection may be idle; and, while somebody waits, how long it may be in use. */
static const double IDLE_TIME = 1, BUSY_TIME = 0.5;

/* Seconds between looks at those. Without a cap, somebody waits only if the server is full, and
 * tries again no sooner than the slow tick. The quick one took a twentieth of a busy runner's time.
 */
static const double TICK = 0.02, SLOW_TICK = 0.1;

typedef struct permit {
  struct permits *all;
  mq_connection *connection;
  int byte;
  double acquired_at;
  double parked_at; /* MQ_NEVER while Lua may touch the connection */
  LIST_ENTRY(permit) link;
} permit;

/* A handler may block for hours, so a thread does the closing. The mutex guards every permit. */
typedef struct permits {
  int count;
  pthread_mutex_t mutex;
  pthread_cond_t has_some;
  bool has_thread;
  bool is_contended; /* as of the thread's last look */
  const permit *baton_holder;
  LIST_HEAD(, permit) held;
} permits;

int mq_permits_create(int count) {
  int file = memfd_create("moonq-permits", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, count) == 0) return file;
  close(file);
  return -1;
}

static bool set_lock(int byte, short type) {
  return fcntl(MQ_PERMITS_FD, F_SETLK,
               &(struct flock){.l_type = type, .l_start = byte, .l_len = 1}) == 0;
}

static bool somebody_waits(const permits *all) {
  struct flock baton = {.l_type = F_WRLCK, .l_start = BATON, .l_len = 1};
  return all->baton_holder ||
         (fcntl(MQ_PERMITS_FD, F_GETLK, &baton) == 0 && baton.l_type != F_UNLCK);
}

/* The kernel would grant a process a lock that it has already, so those are passed over. */
static int lock_free_byte(const permits *all) {
  for (int byte = 1; byte <= all->count; byte++) {
    const permit *own = LIST_FIRST(&all->held);
    while (own && own->byte != byte) own = LIST_NEXT(own, link);
    if (!own && set_lock(byte, F_WRLCK)) return byte;
  }
  return all->count ? NO_PERMIT : UNCAPPED;
}

static void give_up(permit *self) {
  if (self->byte == NO_PERMIT) return;
  mq_connection_close(self->connection);
  if (self->byte != UNCAPPED) set_lock(self->byte, F_UNLCK);
  self->byte = NO_PERMIT;
  LIST_REMOVE(self, link);
}

static void *close_idle(void *argument) {
  permits *all = argument;
  for (struct timespec tick;; nanosleep(&tick, NULL)) {
    pthread_mutex_lock(&all->mutex);
    while (LIST_EMPTY(&all->held)) pthread_cond_wait(&all->has_some, &all->mutex);
    all->is_contended = somebody_waits(all);
    double parked_before = mq_now() - (all->is_contended ? TICK : IDLE_TIME);
    for (permit *each = LIST_FIRST(&all->held), *next; each; each = next) {
      next = LIST_NEXT(each, link);
      if (each->parked_at < parked_before) give_up(each);
    }
    tick = mq_timespec(all->count || all->is_contended ? TICK : SLOW_TICK);
    pthread_mutex_unlock(&all->mutex);
  }
  return NULL;
}

static permit *lock(lua_State *L) {
  permit *self = luaL_checkudata(L, 1, PERMIT);
  pthread_mutex_lock(&self->all->mutex);
  return self;
}

static int unlock(lua_State *L, permit *self, bool answer) {
  pthread_mutex_unlock(&self->all->mutex);
  lua_pushboolean(L, answer);
  return 1;
}

/* Returns whether it has a permit. While anybody has the baton, nobody else gets one. */
static int acquire(lua_State *L) {
  permit *self = lock(L);
  permits *all = self->all;
  if (self->byte == NO_PERMIT && (all->baton_holder == self || !somebody_waits(all))) {
    self->byte = lock_free_byte(all);
    self->acquired_at = mq_now();
    if (self->byte != NO_PERMIT) LIST_INSERT_HEAD(&all->held, self, link);
    all->has_thread = all->has_thread || mq_start_thread(NULL, close_idle, all) == 0;
    pthread_cond_signal(&all->has_some);
  }
  return unlock(L, self, self->byte != NO_PERMIT);
}

/* Also closes the connection. */
static int release(lua_State *L) {
  permit *self = lock(L);
  give_up(self);
  return unlock(L, self, true);
}

/* Returns whether it has the baton. */
static int take_baton(lua_State *L) {
  permit *self = lock(L);
  if (!self->all->baton_holder && set_lock(BATON, F_WRLCK)) self->all->baton_holder = self;
  return unlock(L, self, self->all->baton_holder == self);
}

static int drop_baton(lua_State *L) {
  permit *self = lock(L);
  if (self->all->baton_holder == self && set_lock(BATON, F_UNLCK)) self->all->baton_holder = NULL;
  return unlock(L, self, true);
}

/* From now until `unpark`, the connection may be closed at any moment, and Lua must not touch it.
 */
static int park(lua_State *L) {
  permit *self = lock(L);
  self->parked_at = mq_now();
  bool is_overdue = self->all->is_contended && self->parked_at > self->acquired_at + BUSY_TIME;
  if (is_overdue || !self->connection->pg) give_up(self);
  return unlock(L, self, true);
}

static int unpark(lua_State *L) {
  permit *self = lock(L);
  self->parked_at = MQ_NEVER;
  return unlock(L, self, true);
}

/* new(handle). Lua finalizes the newest objects first, so the permit goes before its connection. */
static int new_permit(lua_State *L) {
  mq_handle *handle = luaL_checkudata(L, 1, MQ_HANDLE);
  permits *all = lua_touserdata(L, lua_upvalueindex(1));
  *(permit *)lua_newuserdatauv(L, sizeof(permit), 1) =
      (permit){.all = all, .connection = &handle->connection, .parked_at = MQ_NEVER};
  luaL_setmetatable(L, PERMIT);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  return 1;
}

int mq_open_permits(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"acquire", acquire},       {"release", release}, {"take_baton", take_baton},
      {"drop_baton", drop_baton}, {"park", park},       {"unpark", unpark},
      {"__gc", release},          {NULL, NULL}};
  static permits all = {.mutex = PTHREAD_MUTEX_INITIALIZER, .has_some = PTHREAD_COND_INITIALIZER};
  all.count = (int)lseek(MQ_PERMITS_FD, 0, SEEK_END);
  mq_new_class(L, PERMIT, methods);
  lua_newtable(L);
  lua_pushinteger(L, all.count ? all.count : LUA_MAXINTEGER);
  lua_setfield(L, -2, "count");
  lua_pushlightuserdata(L, &all); /* the thread outlives the Lua state */
  lua_pushcclosure(L, new_permit, 1);
  lua_setfield(L, -2, "new");
  return 1;
}
