/* Keeps a host's handlers to `--connections`, and closes the connections that they leave idle.
 *
 * The runners share a file, and a permit to be connected is a lock on one of its bytes, so that the
 * kernel frees those of a runner that dies. The lock on byte 0 is the baton: its holder is the next
 * to connect, and while there is one, the others give up their connections as soon as they can. */
#pragma once

#include <lua.h>

enum { MQ_PERMITS_FD = 5 };

/* For the supervisor, which closes the file. 0 is no cap. Returns -1 on failure, with errno set. */
int mq_permits_create(int count);

/* The module moonq.internal.permits. */
int mq_open_permits(lua_State *L);
