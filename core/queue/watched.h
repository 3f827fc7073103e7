/* The last tasks to have got a watcher, as `q:wait` gives them. A watch is mostly notified just
 * before its task is claimed, so this remembers tasks whether or not the worker has them.
 *
 * It is a hint. It keeps only the last 48 bits of each id, which are random, and a task that it has
 * forgotten costs its watcher one short wait: see recorder.c. */
#pragma once

#include "queue/task.h"

enum { MQ_MOST_WATCHED = 64 };

typedef struct {
  uint64_t tails[MQ_MOST_WATCHED];
  uint64_t count; /* of all that it was ever given */
} mq_watched;

/* Takes an id as text. */
void mq_watched_add(mq_watched *self, const char *id);

bool mq_watched_has(const mq_watched *self, const mq_task *task);
