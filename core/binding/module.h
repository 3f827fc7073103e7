/* The Lua module moonq.core. Each mq_open_* adds its functions to the table on top of the stack. */
#pragma once

#include <lauxlib.h>

__attribute__((visibility("default"))) int luaopen_moonq_core(lua_State *L);

void mq_open_connection(lua_State *L);
void mq_open_exec(lua_State *L);
void mq_open_files(lua_State *L);
void mq_open_json(lua_State *L);
void mq_open_poll(lua_State *L);
void mq_open_queue(lua_State *L);
void mq_open_text(lua_State *L);
void mq_open_trace(lua_State *L);

/* Registers a metatable whose functions are also its objects' methods. */
static inline void mq_new_class(lua_State *L, const char *name, const luaL_Reg *methods) {
  luaL_newmetatable(L, name);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
}
