/* The tracer of core/trace, for Lua. */
#pragma once

#include "trace/tracer.h"

#include <lua.h>

/* The tracer at `index`, which Lua still owns; or NULL for any other value. */
mq_tracer *mq_to_tracer(lua_State *L, int index);
