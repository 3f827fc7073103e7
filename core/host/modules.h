/* The Lua modules that exist only inside the moonq program. */
#ifndef MOONQ_HOST_MODULES_H
#define MOONQ_HOST_MODULES_H

#include <lua.h>

/* moonq.internal.host: { executable, supervise(settings) } */
int mq_open_host(lua_State *L);

#endif
