#include "binding/module.h"

int luaopen_moonq_core(lua_State *L) {
  luaL_checkversion(L);
  lua_newtable(L);
  lua_pushliteral(L, MQ_VERSION);
  lua_setfield(L, -2, "version");
  mq_open_connection(L);
  mq_open_exec(L);
  mq_open_files(L);
  mq_open_json(L);
  mq_open_poll(L);
  mq_open_queue(L);
  mq_open_text(L);
  mq_open_trace(L);
  return 1;
}
