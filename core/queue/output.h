/* What a task has emitted, until the database has it. emitter.h writes it. */
#pragma once

#include "base/buffer.h"

/* Zeroed, it is empty. It owns its buffers. */
typedef struct {
  mq_buffer values; /* in JSON, each followed by a comma */
  int count;
  int64_t written; /* how many of this claim's came before those */
  int sent;        /* how many of them are in the write that awaits its reply */
  size_t sent_bytes;
  uint32_t round;    /* the last in which the emitter sent some */
  double retry_at;   /* after they have failed by themselves */
  mq_buffer refusal; /* why the database would not take some, which were then dropped */
  bool is_awaited;   /* its handler goes on once they are written */
} mq_output;

static inline void mq_output_add(mq_output *self, mq_slice json) {
  mq_buffer_add(&self->values, json.data, json.length);
  mq_buffer_add_text(&self->values, ",");
  self->count++;
}

static inline void mq_output_free(mq_output *self) {
  mq_buffer_free(&self->values);
  mq_buffer_free(&self->refusal);
}
