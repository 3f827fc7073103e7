/* Assembles the JSON codec. */
#include "binding/module.h"
#include "binding/json/json.h"

#include <lauxlib.h>

/* json_codec(cjson_encode, cjson_decode, refusal) returns the codec's functions and the metatable
 * that marks arrays. refusal(name, problem, keys...) returns the error to raise. */
static int json_codec(lua_State *L) {
  static const luaL_Reg functions[] = {{"encode", mq_json_encode},
                                       {"compact", mq_json_compact},
                                       {"pretty", mq_json_pretty},
                                       {"decode", mq_json_decode},
                                       {"decode_rounded", mq_json_decode_rounded},
                                       {NULL, NULL}};
  lua_settop(L, 3);
  luaL_newmetatable(L, "moonq.array");
  lua_newtable(L);
  lua_insert(L, 1);
  luaL_setfuncs(L, functions, 4);
  luaL_getmetatable(L, "moonq.array");
  return 2;
}

void mq_open_json(lua_State *L) {
  lua_pushcfunction(L, json_codec);
  lua_setfield(L, -2, "json_codec");
  lua_pushcfunction(L, mq_json_value_end);
  lua_setfield(L, -2, "json_value_end");
}
