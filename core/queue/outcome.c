#include "queue/outcome.h"

#include <inttypes.h>
#include <math.h>

const char *const mq_verdict_names[] = {"done",  "committed", "error",   "timeout",    "memory",
                                        "crash", "lost",      "fail",    "collateral", "snooze",
                                        "await", "signal",    "release", "unstarted",  NULL};

void mq_add_completion(mq_parameters *complete, const mq_outcome *outcome) {
  static const mq_oid types[] = {MQ_UUID, MQ_INT8, MQ_JSONB, MQ_TEXT};
  for (int i = complete->count; i < 4; i++) mq_array_begin(mq_add_parameter(complete), types[i]);
  mq_array_add(&complete->buffers[0], (mq_slice){outcome->id, MQ_UUID_SIZE});
  mq_array_add_integer(&complete->buffers[1], outcome->token);
  mq_array_add(&complete->buffers[2], mq_buffer_slice(&outcome->text));
  mq_array_add(&complete->buffers[3], mq_buffer_slice(&outcome->user_message));
}

static void add_text(mq_buffer *json, const char *name, mq_slice text) {
  if (!text.data) return;
  mq_buffer_print(json, ",\"%s\":", name);
  mq_buffer_add_escaped(json, text, true);
}

static void add_number(mq_buffer *json, const char *name, double number) {
  if (isfinite(number)) mq_buffer_print(json, ",\"%s\":%.17g", name, number);
}

/* Reopens the one parameter, a JSON array, and begins an object with the fields that all share. */
static mq_buffer *begin_object(mq_parameters *parameters, const mq_outcome *outcome) {
  mq_buffer *json = parameters->buffers;
  if (parameters->count == 0) {
    mq_jsonb_begin(mq_add_parameter(parameters));
    mq_buffer_add_text(json, "[");
  } else {
    json->data[json->length - 1] = ',';
  }
  char id[MQ_UUID_TEXT_SIZE];
  mq_buffer_print(json, "{\"id\":\"%s\",\"token\":%" PRId64, mq_uuid_text(id, outcome->id),
                  outcome->token);
  add_number(json, "progress", outcome->progress);
  add_text(json, "user_message", mq_buffer_slice(&outcome->user_message));
  return json;
}

void mq_add_settlement(mq_parameters *settle, const mq_outcome *outcome) {
  mq_buffer *json = begin_object(settle, outcome);
  add_text(json, "verdict", mq_slice_of(mq_verdict_names[outcome->verdict]));
  add_number(json, "delay", outcome->delay);
  if (mq_is_failure(outcome->verdict)) {
    mq_slice log = mq_buffer_slice(&outcome->log);
    log.length -= log.length > 0; /* its last newline */
    add_text(json, "message", mq_buffer_slice(&outcome->text));
    add_text(json, "traceback", mq_buffer_slice(&outcome->traceback));
    add_text(json, "log", log);
  }
  mq_buffer_add_text(json, "}]");
}

void mq_add_progress(mq_parameters *progress, const mq_outcome *outcome) {
  mq_buffer_add_text(begin_object(progress, outcome), "}]");
}

void mq_outcome_free(mq_outcome *outcome) {
  mq_buffer_free(&outcome->text);
  mq_buffer_free(&outcome->traceback);
  mq_buffer_free(&outcome->log);
  mq_buffer_free(&outcome->user_message);
}
