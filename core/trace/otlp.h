/* Writes spans in the JSON form of OTLP. It uses no printf, as a span may cost only about a
 * microsecond. */
#pragma once

#include "base/buffer.h"
#include "trace/context.h"

/* A member of a list of attributes, from two string literals. */
#define MQ_OTLP_CONSTANT(key, text) "{\"key\":\"" key "\",\"value\":{\"stringValue\":\"" text "\"}}"

/* Why a span has failed. Its `type` is null if it hasn't, and the message may be null anyway. */
typedef struct {
  mq_slice type;
  mq_slice message;
} mq_span_error;

/* Begins a span or a link, up to and with its ids. `state` may be null. */
void mq_otlp_begin(mq_buffer *out, const char *trace_id, const char *span_id, mq_slice state);

/* Each adds a comma and an attribute to a list of them. */
void mq_otlp_text(mq_buffer *out, const char *key, mq_slice text);
void mq_otlp_integer(mq_buffer *out, const char *key, uint64_t number);

void mq_otlp_digits(mq_buffer *out, uint64_t number);

/* Ends a span's list of attributes, and then the span. Times are nanoseconds since 1970. */
void mq_otlp_end(mq_buffer *out, uint64_t began, uint64_t ended, mq_span_error error);
