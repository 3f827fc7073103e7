#include "queue/emitter.h"
#include "queue/schema.h"

#include <stdio.h>

enum { LARGEST_WRITE_BYTES = 1 << 20, LARGEST_WRITE_VALUES = 5000 };

/* The seconds from one round to the next. Output that is awaited waits only in proportion to the
 * last write: not at all for a lone task, while a thousand still share their commits. */
static const double ROUND_EVERY = 0.05, HURRIED_PER_TASK = 0.0002;

static const double RETRY_FAILED = 0.5, LOCK_WAIT = 0.2, QUICK = 0.25;

static void drop_sent(mq_emitter *self, mq_task *task) {
  mq_output *output = &task->output;
  mq_buffer_drop(&output->values, output->sent_bytes);
  output->count -= output->sent;
  output->written += output->sent;
  if (output->count > 0) return;
  mq_buffer_free(&output->values);
  if (task->list == &self->recorder->behind_output) mq_recorder_add(self->recorder, task);
}

/* Values that the database will never take fail their attempt. Other trouble is waited out. */
static void set_aside(mq_emitter *self, mq_task *task, const mq_error *error) {
  (void)snprintf(self->problem, sizeof self->problem, "%.200s", error->message);
  if (mq_is_refusal(error)) {
    mq_buffer_set(&task->output.refusal, mq_slice_of(error->message));
    drop_sent(self, task);
  } else {
    task->output.retry_at = mq_now() + RETRY_FAILED;
  }
}

static bool may_be_about_values(const mq_error *error) {
  return error->code == MQ_ERROR_SQL || mq_error_is_timeout(error);
}

static void adjust_batch_size(mq_emitter *self, const mq_error *error) {
  if (!error && self->batch_size)
    self->batch_size = self->writing < self->batch_size ? 0 : 2 * self->batch_size;
  else if (error && may_be_about_values(error))
    self->batch_size = (self->writing + 1) / 2;
}

static void on_written(void *emitter, const mq_reply *reply) {
  mq_emitter *self = emitter;
  const mq_error *error = reply->error;
  mq_slice locked = error ? (mq_slice){0} : mq_binary_array(mq_reply_column(reply, "locked"));
  for (mq_task *task = LIST_FIRST(&self->recorder->worker->tasks); task;
       task = LIST_NEXT(task, of_worker)) {
    mq_output *output = &task->output;
    if (output->sent > 0 && !error && !mq_task_is_among(task, locked))
      drop_sent(self, task);
    else if (output->sent > 0 && error && self->writing == 1 && may_be_about_values(error))
      set_aside(self, task, error);
    output->sent = 0;
    self->has_output |= output->count > 0;
  }
  adjust_batch_size(self, error);
  if (error) self->is_in_round = false;
  self->writing = 0;
}

bool mq_emitter_is_due(const mq_emitter *self, mq_alarm *alarm) {
  if (self->writing > 0 || !self->has_output) return false;
  return self->is_in_round || mq_is_due(alarm, self->is_awaited ? self->hurried_at : self->due_at);
}

/* The parameters of moonq._emit. */
typedef struct {
  mq_buffer *ids, *tokens, *sent_before, *lists;
  int values;
} batch;

static batch begin_batch(bool may_be_slow, mq_request *request) {
  if (!may_be_slow) {
    mq_add_statement(request, "select moonq._be_quick($1, $2)");
    mq_add_float8(request, LOCK_WAIT);
    mq_add_float8(request, QUICK);
  }
  mq_add_statement(request, "select locked from moonq._emit($1, $2, $3, $4)");
  batch self = {0};
  self.ids = mq_array_begin(mq_add_parameter(request), MQ_UUID);
  self.tokens = mq_array_begin(mq_add_parameter(request), MQ_INT8);
  self.sent_before = mq_array_begin(mq_add_parameter(request), MQ_INT8);
  self.lists = mq_array_begin(mq_add_parameter(request), MQ_JSONB);
  return self;
}

static void add_to_batch(batch *self, mq_task *task) {
  mq_output *output = &task->output;
  mq_buffer list = {0};
  mq_buffer_add_text(&list, "[");
  mq_buffer_add(&list, output->values.data, output->values.length - 1); /* not the last comma */
  mq_buffer_add_text(&list, "]");
  mq_array_add(self->ids, (mq_slice){task->row.id, MQ_UUID_SIZE});
  mq_array_add_integer(self->tokens, task->token);
  mq_array_add_integer(self->sent_before, output->written);
  mq_array_add(self->lists, mq_buffer_slice(&list));
  mq_buffer_free(&list);
  self->values += output->count;
  output->sent = output->count;
  output->sent_bytes = output->values.length;
}

static bool is_full(const mq_emitter *self, const batch *next) {
  return self->writing > 0 &&
         (self->writing == self->batch_size || next->values >= LARGEST_WRITE_VALUES ||
          next->lists->length >= LARGEST_WRITE_BYTES);
}

bool mq_emitter_write(mq_emitter *self, bool may_be_slow, mq_alarm *alarm, mq_request *request) {
  if (!mq_emitter_is_due(self, alarm)) return false;
  if (!self->is_in_round) {
    self->round++;
    self->due_at = alarm->now + ROUND_EVERY;
    self->is_awaited = false;
  }
  self->is_in_round = self->has_output = false;
  batch next = {0};
  for (mq_task *task = LIST_FIRST(&self->recorder->worker->tasks); task && !self->is_in_round;
       task = LIST_NEXT(task, of_worker)) {
    mq_output *output = &task->output;
    if (output->count == 0) continue;
    if (output->round == self->round || output->retry_at > alarm->now) {
      self->has_output = true;
    } else if (is_full(self, &next)) {
      self->is_in_round = self->has_output = true;
    } else {
      if (self->writing++ == 0) next = begin_batch(may_be_slow, request);
      add_to_batch(&next, task);
      output->round = self->round;
    }
  }
  self->hurried_at = fmin(alarm->now + self->writing * HURRIED_PER_TASK, self->due_at);
  if (self->writing > 0)
    request->callback = (mq_callback){on_written, self};
  else if (self->has_output)
    mq_alarm_set(alarm, self->is_awaited ? self->hurried_at : self->due_at);
  return self->writing > 0;
}
