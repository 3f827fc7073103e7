#include "host/supervisor/runners/flushes.h"

static bool has_unwritten(const mq_task *task) {
  if (!task->batch) return task->output.count > 0;
  for (const mq_task *one = task->batch->tasks.first; one; one = one->next)
    if (one->output.count > 0) return true;
  return false;
}

void mq_flushes_advance(mq_pool *pool) {
  if (!pool->has_flushes) return;
  pool->has_flushes = false;
  for (mq_runner *runner = pool->runners; runner; runner = runner->next) {
    for (mq_task *task = runner->tasks.first; task; task = task->next) {
      if (!task->output.is_awaited) continue;
      if (has_unwritten(task)) {
        pool->has_flushes = true;
      } else {
        task->output.is_awaited = false;
        mq_process_send(runner->process,
                        &(mq_frame){.kind = MQ_FRAME_FLUSHED, .ticket = task->ticket});
      }
    }
    mq_process_flush(runner->process);
  }
}
