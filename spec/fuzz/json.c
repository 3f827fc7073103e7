/* Gives each input to the checks in json.lua. */
#include "binding/module.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void check(lua_State *L, int status) {
  if (status == LUA_OK) return;
  (void)fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
  abort();
}

/* Returns a state with the checking function on top. */
static lua_State *open_state(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  luaL_requiref(L, "moonq.core", luaopen_moonq_core, 0);
  check(L, luaL_loadfile(L, "spec/fuzz/json.lua"));
  check(L, lua_pcall(L, 0, 1, 0));
  return L;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static lua_State *L;
  if (!L) L = open_state();
  lua_pushvalue(L, -1);
  lua_pushlstring(L, (const char *)data, size);
  check(L, lua_pcall(L, 1, 0, 0));
  return 0;
}
