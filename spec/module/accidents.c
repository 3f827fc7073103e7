/* A Lua module for accidents that Lua can't arrange by itself: no memory, and a fork. */
#include <lauxlib.h>
#include <lua.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
  lua_Alloc allocate;
  void *state;
  lua_Integer left; /* negative once it has refused */
} budget;

static void *allocate_within(void *state, void *block, size_t old_size, size_t size) {
  budget *self = state;
  if (size > (block ? old_size : 0) && --self->left < 0) return NULL;
  return self->allocate(self->state, block, old_size, size);
}

/* starve(n, action) calls `action` with n allocations to spend. Returns whether it wanted more, and
 * its error if it raised one. */
static int starve(lua_State *L) {
  budget self = {.left = luaL_checkinteger(L, 1)};
  lua_settop(L, 2);
  self.allocate = lua_getallocf(L, &self.state);
  lua_setallocf(L, allocate_within, &self);
  int status = lua_pcall(L, 0, 0, 0);
  lua_setallocf(L, self.allocate, self.state);
  lua_pushboolean(L, self.left < 0);
  lua_replace(L, 1);
  return status == LUA_OK ? 1 : 2;
}

/* spare(action, argument) calls `action` outside any budget, and returns its one value. */
static int spare(lua_State *L) {
  void *state = NULL;
  lua_Alloc allocate = lua_getallocf(L, &state);
  const budget *self = state;
  if (allocate == allocate_within) lua_setallocf(L, self->allocate, self->state);
  int status = lua_pcall(L, 1, 1, 0);
  lua_setallocf(L, allocate, state);
  return status == LUA_OK ? 1 : lua_error(L);
}

/* The bytes that C code holds. Under ASan it is always 0, and LeakSanitizer does the counting. */
static int heap_size(lua_State *L) {
  struct mallinfo2 heap = mallinfo2();
  lua_pushinteger(L, (lua_Integer)heap.uordblks + (lua_Integer)heap.hblkhd);
  return 1;
}

/* in_child(action) calls `action` in a forked child, and returns whether it raised no error. */
static int in_child(lua_State *L) {
  int status = 1;
  lua_settop(L, 1);
  pid_t child = fork();
  if (child == 0) _exit(lua_pcall(L, 0, 0, 0));
  lua_pushboolean(L, child > 0 && waitpid(child, &status, 0) == child && status == 0);
  return 1;
}

int luaopen_accidents(lua_State *L) {
  static const luaL_Reg functions[] = {{"starve", starve},
                                       {"spare", spare},
                                       {"heap_size", heap_size},
                                       {"in_child", in_child},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
