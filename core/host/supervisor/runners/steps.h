/* A handler offers a step in a STEP frame, and waits for the STEPPED frame. queue/saver.h says what
 * happens in between. */
#pragma once

#include "host/supervisor/runners/pool.h"

/* Takes in a STEP frame. Returns false if the runner should not have sent it. */
bool mq_steps_read(mq_pool *pool, mq_task *task, const mq_frame *frame);

/* Tells each handler whose step is saved, declined or unknown. */
void mq_steps_answer(mq_pool *pool);
