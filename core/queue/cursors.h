/* The cursors of a worker's claims: see sql/functions/turns/cursor.sql.
 *
 * A cursor is for one choice of types and queues. A claim without one reads past the turns of all
 * the others, so a worker that changes between choices keeps a cursor for each. */
#pragma once

#include "base/buffer.h"

enum { MQ_CURSORS = 32 };

typedef struct {
  mq_buffer types, queues; /* binary arrays */
  mq_buffer value;         /* null until a claim has answered */
} mq_cursor;

typedef struct {
  mq_cursor recent[MQ_CURSORS]; /* the last one chosen comes first */
} mq_cursors;

/* Puts the cursor for these first. If there is none, a new one replaces the last. */
void mq_cursors_choose(mq_cursors *self, mq_slice types, mq_slice queues, bool *out_of_memory);

void mq_cursors_free(mq_cursors *self);
