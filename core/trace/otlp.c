#include "trace/otlp.h"

enum { LONGEST_MESSAGE = 1024 };

void mq_otlp_begin(mq_buffer *out, const char *trace_id, const char *span_id, mq_slice state) {
  mq_buffer_add_text(out, "{\"traceId\":\"");
  mq_buffer_add(out, trace_id, MQ_TRACE_ID_SIZE);
  mq_buffer_add_text(out, "\",\"spanId\":\"");
  mq_buffer_add(out, span_id, MQ_SPAN_ID_SIZE);
  mq_buffer_add_text(out, "\"");
  if (!state.length) return;
  mq_buffer_add_text(out, ",\"traceState\":");
  mq_buffer_add_escaped(out, state, true);
}

void mq_otlp_digits(mq_buffer *out, uint64_t number) {
  char digits[20];
  size_t count = 0;
  do digits[sizeof digits - ++count] = (char)('0' + number % 10);
  while (number /= 10);
  mq_buffer_add(out, digits + sizeof digits - count, count);
}

static void add_key(mq_buffer *out, const char *key) {
  mq_buffer_add_text(out, ",{\"key\":\"");
  mq_buffer_add_text(out, key);
}

void mq_otlp_text(mq_buffer *out, const char *key, mq_slice text) {
  add_key(out, key);
  mq_buffer_add_text(out, "\",\"value\":{\"stringValue\":");
  mq_buffer_add_escaped(out, text, true);
  mq_buffer_add_text(out, "}}");
}

/* OTLP wants a 64-bit integer as a string. */
void mq_otlp_integer(mq_buffer *out, const char *key, uint64_t number) {
  add_key(out, key);
  mq_buffer_add_text(out, "\",\"value\":{\"intValue\":\"");
  mq_otlp_digits(out, number);
  mq_buffer_add_text(out, "\"}}");
}

static void add_error_status(mq_buffer *out, mq_slice message) {
  mq_buffer_add_text(out, ",\"status\":{\"code\":2");
  if (message.length > LONGEST_MESSAGE) message.length = LONGEST_MESSAGE;
  if (message.length) {
    mq_buffer_add_text(out, ",\"message\":");
    mq_buffer_add_escaped(out, message, true);
  }
  mq_buffer_add_text(out, "}");
}

void mq_otlp_end(mq_buffer *out, uint64_t began, uint64_t ended, mq_span_error error) {
  if (error.type.data) mq_otlp_text(out, "error.type", error.type);
  mq_buffer_add_text(out, "],\"startTimeUnixNano\":\"");
  mq_otlp_digits(out, began);
  mq_buffer_add_text(out, "\",\"endTimeUnixNano\":\"");
  mq_otlp_digits(out, ended > began ? ended : began);
  mq_buffer_add_text(out, "\"");
  if (error.type.data) add_error_status(out, error.message);
  mq_buffer_add_text(out, "}");
}
