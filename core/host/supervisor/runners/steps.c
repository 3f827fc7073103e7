#include "host/supervisor/runners/steps.h"

static const char *const ANSWERS[] = {
    [MQ_STEP_SAVED] = "saved", [MQ_STEP_DECLINED] = "declined", [MQ_STEP_UNKNOWN] = "unknown"};

bool mq_steps_read(mq_pool *pool, mq_task *task, const mq_frame *frame) {
  if (task->batch || task->step.state != MQ_STEP_NONE) return false;
  mq_buffer_set(&task->step.name, frame->parts[0]);
  mq_buffer_set(&task->step.value, frame->parts[1]);
  task->step.state = MQ_STEP_OFFERED;
  pool->has_steps = true;
  return true;
}

void mq_steps_answer(mq_pool *pool) {
  for (mq_runner *runner = pool->runners; runner; runner = runner->next) {
    for (mq_task *task = runner->tasks.first; task; task = task->next) {
      const char *answer = ANSWERS[task->step.state];
      if (!answer) continue;
      mq_frame frame = {.kind = MQ_FRAME_STEPPED, .ticket = task->ticket};
      frame.parts[0] = mq_slice_of(answer);
      mq_process_send(runner->process, &frame);
      mq_step_free(&task->step);
      task->step.state = MQ_STEP_NONE;
    }
    mq_process_flush(runner->process);
  }
}
