/* What ends a runner whatever its handler is doing, and leaves a traceback if it can.
 *
 * - SIGUSR1 interrupts the task at its next Lua instruction. A cooperative one is made to yield.
 * - SIGUSR2 ends the runner at once, even inside a C function.
 * - A runner also ends, with the programs that it started, when its supervisor or lease does. */
#pragma once

#include "host/channel/control.h"

#include <lua.h>

typedef struct {
  mq_control *control;
  lua_State *_Atomic thread; /* whose stack says where the runner is */
  bool is_shared;
} mq_guard;

/* Once in a process. The guard and its control block must last until the exit. Returns false on
 * failure, with errno set. */
bool mq_guard_start(mq_guard *guard);

/* Writes the thread's stack to the control block. Allocates nothing. */
void mq_guard_trace(mq_guard *guard);

/* Kills the runner, and every process that it started. */
void mq_guard_kill(void);
