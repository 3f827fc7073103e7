/* A claimed task, from its claim until its outcome is written. It is always in exactly one list,
 * which owns it: the host's ready ones, a runner's, or the recorder's. */
#ifndef MOONQ_HOST_SUPERVISOR_JOB_H
#define MOONQ_HOST_SUPERVISOR_JOB_H

#include "queue/outcome.h"
#include "queue/task.h"

typedef struct mq_job {
  struct mq_job *previous;
  struct mq_job *next;
  struct mq_job *next_in_bucket;
  mq_task task;
  struct mq_type *type; /* not to be used once it has an outcome */
  mq_outcome outcome;
  size_t bytes; /* of its record and its result; changed only while it is in no list */
  uint64_t ticket;
  double since;       /* when it was claimed, or got a shared runner's slot */
  double took;        /* NaN unless it ended by itself */
  mq_verdict stopped; /* why it is being stopped, if it is */
  bool is_queued;     /* in a shared runner, until a task there ends and leaves it a slot */
  bool has_progress;  /* that has not been written */
  char record[];
} mq_job;

typedef struct {
  mq_job *first;
  mq_job *last;
  int count;
  size_t bytes;
} mq_jobs;

/* Copies the task. */
mq_job *mq_job_new(const mq_task *task, int64_t token);
void mq_job_free(mq_job *job);

/* Whether its id is one of the items of a binary array. */
bool mq_job_is_among(const mq_job *job, mq_slice ids);

void mq_jobs_append(mq_jobs *self, mq_job *job);
mq_job *mq_jobs_remove(mq_jobs *self, mq_job *job);

/* Moves all of `others` in. Both lists are in the order in which their tasks should start. */
void mq_jobs_merge(mq_jobs *self, mq_jobs *others);

void mq_jobs_free(mq_jobs *self);

#endif
