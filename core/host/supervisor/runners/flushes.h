/* A handler may wait until its output is written: before it stores a step or commits, and whenever
 * it has emitted a windowful, which bounds what the host holds. It sends a FLUSH frame, and goes
 * on at the FLUSHED frame. */
#pragma once

#include "host/supervisor/runners/pool.h"

/* Answers each task or batch that waits, and has no unwritten output left. */
void mq_flushes_advance(mq_pool *pool);
