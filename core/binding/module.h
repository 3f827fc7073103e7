/* The Lua module moonq.core. Each mq_open_* adds its functions to the table on top of the stack. */
#ifndef MOONQ_BINDING_MODULE_H
#define MOONQ_BINDING_MODULE_H

#include <lua.h>

__attribute__((visibility("default"))) int luaopen_moonq_core(lua_State *L);

void mq_open_connection(lua_State *L);
void mq_open_files(lua_State *L);
void mq_open_json(lua_State *L);
void mq_open_poll(lua_State *L);
void mq_open_text(lua_State *L);

#endif
