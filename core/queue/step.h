/* A step that a handler has offered to its host, to be saved with those of others: see saver.h.
 *
 *   none -> offered -> sent -> saved, declined or unknown -> none, once the handler has been told
 *                   -> declined */
#pragma once

#include "base/buffer.h"

typedef enum {
  MQ_STEP_NONE,
  MQ_STEP_OFFERED,
  MQ_STEP_SENT,
  MQ_STEP_SAVED,
  MQ_STEP_DECLINED, /* it was not saved, and the handler should write it itself */
  MQ_STEP_UNKNOWN   /* the reply was lost */
} mq_step_state;

/* Zeroed, there is none. It owns its buffers. */
typedef struct {
  mq_step_state state;
  mq_buffer name;
  mq_buffer value; /* in JSON; untouched for none */
  int place;       /* in the write that it was sent with */
} mq_step;

static inline void mq_step_free(mq_step *self) {
  mq_buffer_free(&self->name);
  mq_buffer_free(&self->value);
}
