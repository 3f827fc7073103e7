/* Reads the reply to a claim. Every slice points into the bytes that were read. */
#ifndef MOONQ_QUEUE_TASK_H
#define MOONQ_QUEUE_TASK_H

#include "pg/binary.h"

typedef struct {
  mq_slice record; /* all of its bytes */
  const char *id;  /* MQ_UUID_SIZE bytes */
  int64_t sequence;
  int64_t run_at; /* this and the next are microseconds since 2000 */
  int64_t scheduled_at;
  int32_t priority;
  int32_t attempt;
  int32_t max_attempts;
  bool careful; /* it must not wait for a slot, where a crash would cost it an attempt */
  bool alone;   /* it must not share a runner */
  mq_slice type;
  mq_slice queue;
  mq_slice payload;
} mq_task;

typedef struct {
  mq_slice records; /* in no particular order */
  mq_slice levels;  /* where the next claim goes on from */
  bool more;        /* other tasks may be due */
  bool stale;       /* the next claim has to survey */
  bool passing;     /* this one stopped in a tenant's backlog, and the next should go on */
  double next_due_in;
  double survey_took; /* or passing over a backlog, which each survey leads to again */
} mq_claimed;

mq_claimed mq_claimed_read(const PGresult *result);

/* Takes the first of the records. Returns false if there is none, or it is malformed. */
bool mq_task_read(mq_slice *records, mq_task *task);

/* Negative if `a` should start before `b`. */
int mq_task_compare(const mq_task *a, const mq_task *b);

/* Puts tasks in the order in which they should start. */
void mq_tasks_sort(mq_task *tasks, size_t count);

#endif
