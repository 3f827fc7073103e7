/* Who a worker is, what it serves and what it has claimed. Every part of the protocol reads this.
 *
 * The parts do no I/O. Each adds its statements to a request when it has something to send, and
 * keeps what it learns from the reply in its own struct, where its driver finds it. The drivers are
 * host/supervisor/database/database.c and binding/queue.c. */
#pragma once

#include "queue/task.h"

typedef struct {
  bool *out_of_memory; /* as in mq_buffer */
  bool is_host;        /* a host has one lease; in the module, each claim brings its own */
  int64_t id;          /* of a host's lease */
  int64_t void_token;  /* of the last claim that it gave up */
  const char *name;
  double lease; /* in seconds */
  int concurrency;
  mq_buffer types;    /* this and the next two are binary arrays */
  mq_buffer attempts; /* the default for each type */
  mq_buffer queues;   /* null for all */
  mq_buffer to_stop;  /* the items of an array of ids: tasks that are no longer this worker's */
  mq_buffer held;     /* types that have got a hold, each with its NUL */
  LIST_HEAD(, mq_task) tasks;
} mq_worker;

/* The id of the lease that a claim is made under. */
static inline int64_t mq_worker_lease_id(const mq_worker *self, int64_t token) {
  return self->is_host ? self->id : token;
}

/* Also frees the tasks that it still has. */
static inline void mq_worker_free(mq_worker *self) {
  while (!LIST_EMPTY(&self->tasks)) mq_task_free(LIST_FIRST(&self->tasks));
  mq_buffer_free(&self->types);
  mq_buffer_free(&self->attempts);
  mq_buffer_free(&self->queues);
  mq_buffer_free(&self->to_stop);
  mq_buffer_free(&self->held);
}
