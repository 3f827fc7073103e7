#include "queue/outcome.h"

#include <math.h>
#include <stdio.h>

enum { LONGEST_LOG = 32 << 10 };

const char *const mq_verdict_names[] = {"done",  "committed", "error",   "timeout",    "memory",
                                        "crash", "lost",      "fail",    "collateral", "snooze",
                                        "await", "signal",    "release", "unstarted",  NULL};

void mq_outcome_log(mq_outcome *self, mq_slice line) {
  if (self->log.data) mq_buffer_add_text(&self->log, "\n");
  mq_buffer_add_to_tail(&self->log, line, LONGEST_LOG);
}

void mq_outcome_progress(mq_outcome *self, double fraction, mq_slice user_message) {
  if (!isnan(fraction)) self->progress = fraction;
  mq_buffer_set(&self->user_message, user_message);
  self->has_progress = true;
}

static void add_text(mq_buffer *json, const char *name, mq_slice text) {
  if (!text.data) return;
  mq_buffer_print(json, ",\"%s\":", name);
  mq_buffer_add_escaped(json, text, true);
}

/* A user's process may have a locale with a decimal comma, so the separator is replaced. */
static void add_number(mq_buffer *json, const char *name, double number) {
  if (!isfinite(number)) return;
  char text[40];
  (void)snprintf(text, sizeof text, "%.16e", number);
  int whole = (int)strspn(text, "-0123456789");
  mq_buffer_print(json, ",\"%s\":%.*s.%s", name, whole, text, strpbrk(text + whole, "0123456789"));
}

void mq_outcome_encode(const mq_outcome *self, bool with_verdict, mq_buffer *json) {
  bool is_failure = with_verdict && mq_is_failure(self->verdict);
  if (with_verdict) add_text(json, "verdict", mq_slice_of(mq_verdict_names[self->verdict]));
  if (is_failure) add_text(json, "message", mq_buffer_slice(&self->text));
  if (with_verdict && self->is_replacement) return;
  if (with_verdict && self->verdict == MQ_SNOOZE && self->text.length)
    add_text(json, "hold", mq_buffer_slice(&self->text));
  if (self->batch_limit) mq_buffer_print(json, ",\"batch_limit\":%d", self->batch_limit);
  add_number(json, "progress", self->progress);
  add_text(json, "user_message", mq_buffer_slice(&self->user_message));
  /* A handler's backoff is noted before it runs, so it is there whatever the verdict. */
  if (self->verdict == MQ_SNOOZE || (self->verdict >= MQ_ERROR && self->verdict <= MQ_CRASH))
    add_number(json, "delay", self->delay);
  if (!is_failure) return;
  add_text(json, "traceback", mq_buffer_slice(&self->traceback));
  add_text(json, "log", mq_buffer_slice(&self->log));
}

void mq_outcome_free(mq_outcome *self) {
  mq_buffer_free(&self->text);
  mq_buffer_free(&self->traceback);
  mq_buffer_free(&self->log);
  mq_buffer_free(&self->user_message);
}
