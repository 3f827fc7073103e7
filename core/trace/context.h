/* W3C Trace Context, as a task carries it in its `meta`. Ids stay in the hex that they came in. */
#pragma once

#include "base/slice.h"

enum { MQ_TRACE_ID_SIZE = 32, MQ_SPAN_ID_SIZE = 16 };
enum { MQ_SAMPLED = 1, MQ_RANDOM_TRACE_ID = 2 };

/* Byte for byte, the value of a `traceparent` header. */
typedef struct {
  char version[3]; /* with its dash */
  char trace_id[MQ_TRACE_ID_SIZE];
  char first_dash;
  char span_id[MQ_SPAN_ID_SIZE];
  char second_dash;
  char flags[2];
} mq_traceparent;

static inline mq_slice mq_traceparent_text(const mq_traceparent *self) {
  return (mq_slice){(const char *)self, sizeof *self};
}

/* Writes the last `count` hex digits of a number. */
void mq_hex_write(char *digits, int count, uint64_t number);
uint64_t mq_hex_read(const char *digits, int count);

/* `meta` is JSON as PostgreSQL prints it, or null. Returns false unless it has a valid one. */
bool mq_traceparent_read(mq_slice meta, mq_traceparent *parent);

/* Its `tracestate`, if that is fit for a header and comes with a valid traceparent; else null. */
mq_slice mq_tracestate_read(mq_slice meta);
