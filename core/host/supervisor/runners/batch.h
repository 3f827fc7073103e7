/* The batches of a handler that takes many tasks at once.
 *
 * A batch goes through the pool as one task, its stand-in, which the database doesn't know. So it
 * takes one slot, and is assigned, revoked, timed and stopped as any task is. The stand-in owns the
 * real tasks until they end.
 *
 * A limit counts a task when it is claimed. So a batch with a limited task runs only once, and only
 * straight after its claim. If it has waited to fill, or has to run again, its tasks go back to the
 * queue, and are claimed anew: see sql/functions/lifecycle/splitting.sql. */
#pragma once

#include "base/clock.h"
#include "host/supervisor/handlers.h"
#include "queue/task.h"

typedef struct mq_batch {
  mq_tasks tasks;
  bool is_limited; /* one of its tasks is */

  /* While it is filling up. */
  int size; /* the most that its handler and each of its tasks allow */
  double due_at;
  bool has_waited; /* for that time */
  bool may_grow;   /* the database may have more tasks for it, so it waits for a claim of those */

  /* Since it was last sent to a runner. */
  mq_task **by_place; /* NULL for a task that has left */
  int sent;

  bool is_rerun;
} mq_batch;

/* Puts a claimed task into the batch of its type that is filling up, or into a new one.
 * `has_more` says that the claim left due tasks behind. */
void mq_batch_gather(mq_tasks *filling, mq_task *task, bool has_more);

/* How many more tasks a stand-in's batch takes. */
int mq_batch_room(const mq_task *self);

/* The first batch that waits for a claim of more tasks, or NULL. */
mq_task *mq_batch_to_grow(const mq_tasks *filling);

/* Makes the batches ready that are full, or have waited. Unless it `waits`, all have. */
void mq_batch_advance(mq_tasks *filling, mq_tasks *ready, mq_tasks *ended, mq_alarm *alarm,
                      bool waits);

/* Numbers its tasks from 1, and adds their records and tokens to the buffers. */
void mq_batch_pack(mq_task *self, mq_buffer *records, mq_buffer *tokens);

/* The task with that number, or NULL. If it `leaves`, the caller must move it to another list. */
mq_task *mq_batch_find(mq_task *self, double place, bool leaves);

/* Marks the tasks that are among these ids as stopped. Returns how many it has that are. */
int mq_batch_cancel(mq_task *self, mq_slice ids);

/* Ends the marked tasks of a batch that is not running. */
void mq_batch_drop_cancelled(mq_task *self, mq_tasks *ended);

/* Whether this verdict makes its tasks run again in two halves. */
bool mq_batch_splits(const mq_task *self, mq_verdict verdict);

/* Frees the stand-in. Each of its tasks ends with its outcome, or is in a new batch in `ready`. */
void mq_batch_end(mq_task *self, mq_verdict verdict, mq_tasks *ready, mq_tasks *ended);
