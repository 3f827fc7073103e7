/* What all the spans of a process share: their ids, their clock, the sampler and the exporter.
 * One thread uses it. lua/moonq/internal/tracing/environment.lua has where its settings come from.
 */
#pragma once

#include "trace/exporter.h"
#include "trace/otlp.h"

typedef struct mq_tracer {
  /* The caller sets these, and opens the exporter. */
  mq_exporter exporter;
  double ratio;        /* the share of traces to sample */
  bool follows_parent; /* and the ratio is only for attempts that have none */
  uint64_t seed;

  mq_buffer span;     /* the one that is being written */
  bool out_of_memory; /* while it was */
  int64_t epoch;      /* when mq_now was 0, in nanoseconds since 1970 */
  double epoch_expires_at;
} mq_tracer;

/* Writes `count` random hex digits, a multiple of 16. */
void mq_tracer_draw_id(mq_tracer *self, char *digits, int count);

/* Writes the trace id of a task that has no parent. Each of its attempts gets the same, on any
 * host, so that its retries and the parts of a workflow make one trace. */
void mq_tracer_derive_id(mq_slice task_id, char trace_id[MQ_TRACE_ID_SIZE]);

/* `parent` may be NULL. */
bool mq_tracer_samples(const mq_tracer *self, const char *trace_id, const mq_traceparent *parent);

/* Ends the span in `self->span` as mq_otlp_end does, and exports it. Times are mq_now's. */
void mq_tracer_export(mq_tracer *self, double began_at, double ended_at, mq_span_error error);
