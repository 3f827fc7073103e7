/* What the command line needs from the program around it. */
#include "host/modules.h"

#include <lauxlib.h>
#include <limits.h>
#include <unistd.h>

int mq_open_host(lua_State *L) {
  char path[PATH_MAX] = "";
  if (readlink("/proc/self/exe", path, sizeof path - 1) < 0) luaL_error(L, "/proc is not mounted");
  lua_newtable(L);
  lua_pushstring(L, path);
  lua_setfield(L, -2, "executable");
  return 1;
}
