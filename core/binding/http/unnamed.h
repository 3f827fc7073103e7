/* Files that have no name until they are whole. The kernel deletes such a file when its process
 * closes it or dies, so no ending can leave part of one behind.
 * These are Lua functions. A failure returns nil, a message and errno, as io.open does. */
#pragma once

#include <lua.h>

/* create_unnamed(path) returns a Lua file that can later be given that name. */
int mq_create_unnamed(lua_State *L);

/* give_name(file, path) puts the file on the disk, and then in the place of any that has the name.
 */
int mq_give_name(lua_State *L);
