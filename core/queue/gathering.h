/* When outcomes are written. A commit costs the server as much as dozens of successes do, so under
 * load they gather for up to 50 ms. Only a success that nobody waits for does, and never the first
 * few after a quiet moment. It reads no clock, so that specs can give it any. */
#pragma once

#include "queue/watched.h"

typedef struct {
  mq_watched watched;   /* the driver has notifications fill it */
  uint64_t watched_yet; /* its count, when the unsent outcomes were last compared with it */
  bool is_urgent;       /* some unsent outcome must not wait */
  double next_at;       /* of the next write of plain successes */
  double wary_until;    /* tasks have turned out to be awaited, so until then none waits */
  bool has_waited;      /* the unsent outcomes have */
  int vain_waits;       /* in a row, which each gathered nothing */
  int free_writes;      /* that need not wait, because of those */
} mq_gathering;

/* Whether the worker knows that somebody waits for the task's outcome. */
bool mq_gathering_is_awaited(const mq_gathering *self, const mq_task *task);

/* Notes a task whose outcome has become unsent. */
void mq_gathering_add(mq_gathering *self, const mq_task *task);

/* When the unsent outcomes are due. */
double mq_gathering_write_at(mq_gathering *self, const mq_tasks *unsent, double now);

/* Notes that a write has taken `count` outcomes, and whether that was all. */
void mq_gathering_note_write(mq_gathering *self, int count, bool is_all, double now);

/* Notes that somebody was waiting for a success that might have been kept back. */
void mq_gathering_note_surprise(mq_gathering *self, double now);
