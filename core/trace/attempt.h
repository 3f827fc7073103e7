/* The span of one attempt, and the spans of its steps and requests that are under way.
 *
 * Whoever runs the attempt keeps this, and not the handler's process. So an attempt that is killed
 * still has its span, and so has the step or the request that it was in. Times are mq_now's. */
#pragma once

#include "queue/outcome.h"
#include "trace/tracer.h"

typedef struct mq_attempt_span {
  mq_tracer *tracer;
  mq_traceparent context; /* of the attempt's span, for the handler to pass on */
  bool has_parent;
  char parent_id[MQ_SPAN_ID_SIZE];
  mq_buffer state;
  double began_at;                /* NaN until the caller sets it */
  struct mq_child_span *children; /* the newest first */
  int child_count;

  /* For a batch. */
  int tasks;
  int failed_tasks;
  mq_verdict first_failure;
  mq_buffer first_message;
  int parents;
  mq_buffer links;
} mq_attempt_span;

/* What the span says of its task. A batch needs only the type. */
typedef struct {
  mq_slice type;
  mq_slice id;
  mq_slice queue;
  int attempt;
} mq_span_subject;

/* `id` is the task's as text, and `meta` is as for mq_traceparent_read. Neither is kept. */
void mq_attempt_span_open(mq_attempt_span *self, mq_tracer *tracer, mq_slice id, mq_slice meta);

/* A batch begins a trace of its own. Its context is final once each of its tasks has been added. */
void mq_attempt_span_open_batch(mq_attempt_span *self, mq_tracer *tracer);
void mq_attempt_span_add_task(mq_attempt_span *self, mq_slice id, mq_slice meta);

/* Notes the outcome that one task of a batch has been given. */
void mq_attempt_span_settle(mq_attempt_span *self, mq_verdict verdict, mq_slice message);

/* `start` is JSON, from lua/moonq/internal/tracing/spans.lua: the members of the child that follow
 * its own id, up to and with its first attributes. `attributes` is more, each after a comma. */
void mq_attempt_span_begin_child(mq_attempt_span *self, int64_t id, double at, mq_slice start);
void mq_attempt_span_end_child(mq_attempt_span *self, int64_t id, double at, mq_slice attributes,
                               mq_span_error error);

/* Exports the span and its unfinished children, if it has begun and is sampled. */
void mq_attempt_span_end(mq_attempt_span *self, const mq_span_subject *subject, double at,
                         mq_verdict verdict, mq_slice message);

/* Frees what it holds, whether or not it has ended. It may be called again. */
void mq_attempt_span_close(mq_attempt_span *self);
