/* What an inspector found in the handlers' directory at one moment. The supervisor never loads a
 * handler: it knows only this. Whoever keeps a pointer to one retains it. */
#pragma once

#include "host/channel/frame.h"

typedef struct mq_type {
  mq_buffer name;
  double timeout;
  double memory;
  int32_t max_attempts;
  bool is_cooperative;
  int batch_size; /* 0 for a handler that takes one task */
  double batch_wait;
  int samples;
  double duration; /* the seconds that its tasks have been taking */
} mq_type;

typedef struct {
  int references;
  int count;
  mq_type *types; /* by name, once loaded */
  mq_buffer bundle;
  mq_buffer declarations;
  mq_buffer origin;  /* the directory that was read, without links */
  bool is_loaded;    /* the inspector has reported on all of them */
  bool is_declared;  /* and the database has their declarations */
  mq_buffer problem; /* why one of those will never be so */
} mq_handlers;

mq_handlers *mq_handlers_retain(mq_handlers *self);
void mq_handlers_release(mq_handlers *self);

/* Takes in an inspector's TYPE, BATCHES, LOADED or BROKEN frame. */
void mq_handlers_learn(mq_handlers *self, const mq_frame *frame);

mq_type *mq_handlers_find(const mq_handlers *self, mq_slice name);

/* Notes that a task has taken this long, or has been running this long. */
void mq_type_measure(mq_type *self, double seconds);

/* Whether its tasks end soon enough for others to be claimed ahead and wait behind them. */
bool mq_type_is_quick(const mq_type *self);
