#include "trace/tracer.h"
#include "base/clock.h"

/* OpenTelemetry takes the last 56 bits of a trace id to be the random ones. */
enum { RANDOM_DIGITS = 14, WORD_DIGITS = 16 };

/* This constant and `scramble` make up the generator SplitMix64. */
static const uint64_t STRIDE = 0x9e3779b97f4a7c15;

static uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

void mq_tracer_draw_id(mq_tracer *self, char *digits, int count) {
  for (int i = 0; i < count; i += WORD_DIGITS)
    mq_hex_write(digits + i, WORD_DIGITS, scramble(self->seed += STRIDE));
}

void mq_tracer_derive_id(mq_slice task_id, char trace_id[MQ_TRACE_ID_SIZE]) {
  uint64_t high = 0;
  uint64_t low = STRIDE;
  for (size_t i = 0; i < task_id.length; i++) {
    high = scramble(high + (unsigned char)task_id.data[i]);
    low = scramble(low ^ (unsigned char)task_id.data[i]);
  }
  mq_hex_write(trace_id, WORD_DIGITS, high);
  mq_hex_write(trace_id + WORD_DIGITS, WORD_DIGITS, low);
}

/* The ratio is applied to the trace's id, so every host decides alike. */
bool mq_tracer_samples(const mq_tracer *self, const char *trace_id, const mq_traceparent *parent) {
  if (parent && self->follows_parent)
    return mq_hex_read(parent->flags, sizeof parent->flags) & MQ_SAMPLED;
  uint64_t randomness = mq_hex_read(trace_id + MQ_TRACE_ID_SIZE - RANDOM_DIGITS, RANDOM_DIGITS);
  return randomness >= (uint64_t)ldexp(1 - self->ratio, 4 * RANDOM_DIGITS);
}

/* The wall clock may be set, so it is read again each second. */
static void follow_wall_clock(mq_tracer *self, double now) {
  if (now < self->epoch_expires_at) return;
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  now = mq_now();
  self->epoch = (int64_t)wall.tv_sec * 1000000000 + wall.tv_nsec - (int64_t)(now * 1e9);
  self->epoch_expires_at = now + 1;
}

/* A runner's times are not trusted to be in range. */
static uint64_t since_1970(const mq_tracer *self, double when) {
  return (uint64_t)self->epoch + (uint64_t)(fmin(fmax(when, 0), 4e9) * 1e9);
}

void mq_tracer_export(mq_tracer *self, double began_at, double ended_at, mq_span_error error) {
  follow_wall_clock(self, ended_at);
  mq_otlp_end(&self->span, since_1970(self, began_at), since_1970(self, ended_at), error);
  mq_exporter_add(&self->exporter,
                  self->out_of_memory ? (mq_slice){0} : mq_buffer_slice(&self->span));
  self->span.length = 0;
  self->out_of_memory = false;
}
