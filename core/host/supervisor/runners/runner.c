#include "host/supervisor/runners/runner.h"
#include "base/clock.h"
#include "host/supervisor/runners/batch.h"
#include "host/supervisor/runners/tracing.h"

void mq_runner_set_state(mq_runner *self, mq_runner_state state) {
  if (state <= self->state) return;
  self->state = state;
  self->changed_at = mq_now();
}

void mq_runner_kill(mq_runner *self) {
  mq_process_signal(self->process, SIGKILL);
  mq_runner_set_state(self, MQ_QUITTING);
}

static mq_task **place_of(mq_runner *self, uint64_t ticket) {
  mq_task **place = &self->buckets[ticket % MQ_BUCKETS];
  while (*place && (*place)->ticket != ticket) place = &(*place)->next_in_bucket;
  return place;
}

mq_task *mq_runner_find(mq_runner *self, uint64_t ticket) {
  return *place_of(self, ticket);
}

static void dequeue(mq_runner *self, mq_task *task) {
  if (task == self->first_queued) self->first_queued = task->next;
  task->is_queued = false;
  self->queued--;
}

void mq_runner_give_slot(mq_runner *self) {
  self->first_queued->since = mq_now();
  dequeue(self, self->first_queued);
  self->process->control->slots = self->tasks.count - self->queued;
}

static void send_task(mq_runner *self, mq_task *task) {
  mq_frame frame = {.kind = MQ_FRAME_TASK,
                    .ticket = task->ticket,
                    .integer = task->token,
                    .parts = {task->row.record}};
  if (self->tracer) mq_tracing_open(self->tracer, task, &frame);
  if (!task->batch) {
    mq_process_send(self->process, &frame);
    return;
  }
  mq_buffer records = {0};
  mq_buffer tokens = {0};
  mq_batch_pack(task, &records, &tokens);
  frame.integer = task->batch->is_rerun;
  frame.parts[0] = mq_buffer_slice(&records);
  frame.parts[1] = mq_buffer_slice(&tokens);
  mq_process_send(self->process, &frame);
  mq_buffer_free(&records);
  mq_buffer_free(&tokens);
}

void mq_runner_assign(mq_runner *self, mq_task *task) {
  if (!self->tasks.first) {
    self->assigned_at = self->measured_at = mq_now();
    self->process->error_tail.length = 0;
  }
  task->is_queued = self->shared_type != NULL;
  if (task->is_queued && self->queued++ == 0) self->first_queued = task;
  task->ticket = self->next_ticket++;
  task->next_in_bucket = NULL;
  *place_of(self, task->ticket) = task;
  mq_task_move(task, &self->tasks, NULL);
  send_task(self, task);
}

/* In a shared runner, the slot that a task leaves goes to the first that is queued there. */
void mq_runner_unassign(mq_runner *self, mq_task *task) {
  bool had_slot = !task->is_queued;
  if (!had_slot) dequeue(self, task);
  *place_of(self, task->ticket) = task->next_in_bucket;
  mq_task_move(task, NULL, NULL);
  if (had_slot && self->first_queued)
    mq_runner_give_slot(self);
  else if (self->shared_type)
    self->process->control->slots = self->tasks.count - self->queued;
}
