/* A claimed task, from the claim's reply until its outcome is written.
 *
 * Its state is the list that it is in, which owns it, and only mq_task_move changes that:
 *   claimer.claimed -> pool.ready <-> runner.tasks -> pool.ended
 *     (-> recorder.behind_output) -> recorder.unsent
 *     -> write.tasks (<-> the recorder's other lists) -> recorder.written */
#pragma once

#include "base/list.h"
#include "pg/binary.h"
#include "queue/outcome.h"
#include "queue/output.h"
#include "queue/step.h"

/* What the database says of it. Every slice points into the bytes that were read. */
typedef struct {
  mq_slice record;      /* all of those bytes */
  const char *id;       /* MQ_UUID_SIZE bytes */
  int64_t scheduled_at; /* this and the next are microseconds since 2000 */
  int64_t created_at;
  int32_t priority;
  int32_t attempt;
  int32_t max_attempts;
  bool no_prefetch;    /* it must not wait for a slot, where a crash would cost it an attempt */
  bool alone;          /* it must not share a runner */
  bool is_limited;     /* its claim was counted against a limit */
  int32_t batch_limit; /* the largest batch that it may be in, or 0 for any */
  bool has_steps;      /* so this attempt begins as a replay */
  mq_slice type;
  mq_slice queue;
  mq_slice payload;
  mq_slice parent_id; /* this and the next three may be null */
  mq_slice limit_key;
  mq_slice serial_key;
  mq_slice meta;
} mq_task_row;

typedef struct {
  struct mq_task *first;
  struct mq_task *last;
  int count;
  size_t bytes;
} mq_tasks;

typedef struct mq_task {
  mq_tasks *list;
  struct mq_task *previous;
  struct mq_task *next;
  size_t bytes;                  /* that it counts for in its list */
  LIST_ENTRY(mq_task) of_worker; /* among all of its worker's tasks */
  mq_task_row row;
  int64_t token;
  uint64_t number; /* in the order in which its worker claimed them */
  mq_outcome outcome;
  mq_output output;
  mq_step step;

  /* For the host's runners. */
  struct mq_type *type;   /* NULL once it has ended */
  struct mq_batch *batch; /* if this is no real task, but stands in for those */
  uint64_t ticket;
  struct mq_task *next_in_bucket;
  double since;       /* when it was claimed, or got a shared runner's slot */
  double excused;     /* the seconds that don't count towards its timeout */
  double took;        /* NaN unless it ended by itself */
  mq_verdict stopped; /* why it is being stopped, if it is */
  bool is_queued;     /* in a shared runner, until a task there ends and leaves it a slot */

  /* If the host traces, and has sent it to a runner. */
  struct mq_attempt_span *span; /* NULL once it has ended */
  char trace_id[32];            /* in hex, or else zeroed */

  char record[];
} mq_task;

/* Takes the first of a claim's records. Returns false if there is none, or it is malformed. */
bool mq_task_row_read(mq_slice *records, mq_task_row *row);

/* Whether it should start before the other. Within a priority, the claims' order holds. */
static inline bool mq_task_precedes(const mq_task *self, const mq_task *other) {
  return self->row.priority != other->row.priority ? self->row.priority > other->row.priority
                                                   : self->number < other->number;
}

/* Copies the row. It fails as mq_resize does. */
mq_task *mq_task_new(const mq_task_row *row, int64_t token, bool *out_of_memory);
void mq_task_free(mq_task *self);

/* Takes it from its list, and puts it in `list` before `next`, or last. Both may be NULL. */
void mq_task_move(mq_task *self, mq_tasks *list, mq_task *next);

/* Whether its id is one of the items of a binary array. */
bool mq_task_is_among(const mq_task *self, mq_slice ids);

/* Moves all of `others` in. Both lists are in the order in which their tasks should start. */
void mq_tasks_merge(mq_tasks *self, mq_tasks *others);
