/* Shares out a limit on processes, as a container has, between runners and their programs.
 *
 * Runners count towards that limit too. Left alone, they would take all of it, and then each would
 * wait for ever for a process to run its program in. */
#pragma once

#include "host/supervisor/runners/pool.h"

/* While a program waits for a process, this starts no runner and retires the idle ones. If every
 * runner has been waiting for a while, it returns one that the caller must stop to make room. */
mq_runner *mq_scarcity_advance(mq_pool *pool);
