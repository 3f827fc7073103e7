#include "queue/saver.h"

enum { LARGEST_WRITE = 1000, LARGEST_WRITE_BYTES = 1 << 20 };

/* The way through the host is longer, so with fewer tasks than this it would only slow them. */
enum { FEWEST_RUNNING = 4 };

/* The seconds that a step may wait to be sent, and that a write may wait for a lock and take. */
static const double PATIENCE = 0.05, LOCK_WAIT = 0.05, QUICK = 0.25;

void mq_saver_note_offer(mq_saver *self, double now) {
  if (!self->has_offers) self->decline_at = now + PATIENCE;
  self->has_offers = true;
}

static bool may_have_committed(const mq_error *error) {
  return error && (error->code == MQ_ERROR_CONNECTION || error->code == MQ_ERROR_TIMEOUT);
}

/* The tasks are still in the order of the write, but some may have been freed since. */
static void on_written(void *saver, const mq_reply *reply) {
  mq_saver *self = saver;
  mq_slice saved = reply->error ? (mq_slice){0} : mq_binary_array(mq_reply_column(reply, "saved"));
  int place = 0;
  for (mq_task *task = LIST_FIRST(&self->worker->tasks); task; task = LIST_NEXT(task, of_worker)) {
    mq_step *step = &task->step;
    if (step->state != MQ_STEP_SENT) continue;
    bool is_saved = false;
    for (; !reply->error && place <= step->place; place++)
      is_saved = mq_binary_integer(mq_binary_item(&saved));
    if (may_have_committed(reply->error))
      step->state = MQ_STEP_UNKNOWN;
    else
      step->state = is_saved ? MQ_STEP_SAVED : MQ_STEP_DECLINED;
  }
  self->has_answers = true;
}

/* The parameters of moonq._save_steps. */
typedef struct {
  mq_buffer *ids, *tokens, *names, *values;
  int count;
} batch;

static batch begin_batch(mq_request *request) {
  mq_add_statement(request, "select moonq._be_quick($1, $2)");
  mq_add_float8(request, LOCK_WAIT);
  mq_add_float8(request, QUICK);
  mq_add_statement(request, "select moonq._save_steps($1, $2, $3, $4) as saved");
  batch self = {0};
  self.ids = mq_array_begin(mq_add_parameter(request), MQ_UUID);
  self.tokens = mq_array_begin(mq_add_parameter(request), MQ_INT8);
  self.names = mq_array_begin(mq_add_parameter(request), MQ_TEXT);
  self.values = mq_array_begin(mq_add_parameter(request), MQ_JSONB);
  return self;
}

static void add_to_batch(batch *self, mq_task *task) {
  mq_array_add(self->ids, (mq_slice){task->row.id, MQ_UUID_SIZE});
  mq_array_add_integer(self->tokens, task->token);
  mq_array_add(self->names, mq_buffer_slice(&task->step.name));
  mq_array_add(self->values, mq_buffer_slice(&task->step.value));
  task->step.state = MQ_STEP_SENT;
  task->step.place = self->count++;
}

bool mq_saver_write(mq_saver *self, mq_request *request) {
  if (!self->has_offers) return false;
  self->has_offers = false;
  batch next = {0};
  for (mq_task *task = LIST_FIRST(&self->worker->tasks); task && !self->has_offers;
       task = LIST_NEXT(task, of_worker)) {
    if (task->step.state != MQ_STEP_OFFERED) continue;
    if (next.count == 0) next = begin_batch(request);
    add_to_batch(&next, task);
    self->has_offers = next.count == LARGEST_WRITE || next.values->length >= LARGEST_WRITE_BYTES;
  }
  if (next.count > 0) request->callback = (mq_callback){on_written, self};
  return next.count > 0;
}

void mq_saver_decline(mq_saver *self, int running, mq_alarm *alarm) {
  if (!self->has_offers) return;
  if (running >= FEWEST_RUNNING && !mq_is_due(alarm, self->decline_at)) return;
  for (mq_task *task = LIST_FIRST(&self->worker->tasks); task; task = LIST_NEXT(task, of_worker))
    if (task->step.state == MQ_STEP_OFFERED) task->step.state = MQ_STEP_DECLINED;
  self->has_offers = false;
  self->has_answers = true;
  mq_alarm_set(alarm, 0);
}
