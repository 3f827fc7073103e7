#include "queue/upkeep.h"
#include "base/interval.h"
#include "queue/schema.h"

#include <stdio.h>

static const double SWEEP_EVERY = 1, PRUNE_EVERY = 5, SOON = 0.05;

enum { BATCH = 2000 };

/* An application's trigger can make a whole batch take longer than a request may. That sweep is
 * cancelled, and the chores after it are not done. So the next has far fewer rows. */
static const double SHRINKAGE = 50, REGROWTH = 1.1;

static int batch_of(const mq_upkeep *self) {
  return self->batch > 0 ? (int)self->batch : BATCH;
}

static void resize_batch(mq_upkeep *self, const mq_error *error, double took) {
  if (error && mq_error_is_timeout(error))
    self->batch = fmax(batch_of(self) / SHRINKAGE, 1);
  else if (!error && took < SWEEP_EVERY)
    self->batch = fmin(self->batch * REGROWTH, BATCH);
}

static void note_problem(mq_upkeep *self, const mq_reply *reply) {
  if (reply->error && !mq_is_lasting(reply->error)) return;
  mq_slice problem =
      reply->error ? mq_slice_of(reply->error->message) : mq_reply_column(reply, "problem");
  if (problem.data)
    (void)snprintf(self->problem, sizeof self->problem, "%.*s", (int)problem.length, problem.data);
}

/* Chores that have more to do rest as long as they took, which leaves time for outcomes. */
static void on_swept(void *upkeep, const mq_reply *reply) {
  mq_upkeep *self = upkeep;
  double now = mq_now();
  self->sweep_at = now + fmin(SWEEP_EVERY, self->lease / 4);
  note_problem(self, reply);
  resize_batch(self, reply->error, now - self->sent_at);
  if (reply->error) return;
  double again_in = mq_binary_float(mq_reply_column(reply, "again_in"), MQ_NEVER);
  self->rescued = mq_reply_integer(reply, "rescued");
  self->has_freed = mq_reply_integer(reply, "freed");
  self->has_more = self->has_freed && again_in <= SOON;
  self->has_swept = true;
  if (self->is_pruning)
    self->prune_at = now + (mq_reply_integer(reply, "prune_more") ? 0 : mq_interval(PRUNE_EVERY));
  self->sweep_at = fmin(self->sweep_at, fmin(now + again_in, self->prune_at));
  self->sweep_at = fmax(self->sweep_at, now + (now - self->sent_at));
}

void mq_upkeep_sweep(mq_upkeep *self, double contact, mq_request *request) {
  self->sent_at = mq_now();
  self->is_pruning = self->sent_at >= self->prune_at;
  request->callback = (mq_callback){on_swept, self};
  mq_add_statement(request, "call moonq._sweep($1, $2, $3, $4, null, null, null, null, null)");
  mq_add_float8(request, fmax(contact, 0));
  mq_add_float8(request, self->lease);
  mq_add_boolean(request, self->is_pruning);
  mq_add_int4(request, batch_of(self));
}
