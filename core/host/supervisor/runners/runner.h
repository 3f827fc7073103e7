/* The supervisor's view of one runner: its state, and the tasks that are assigned to it. */
#pragma once

#include "host/supervisor/handlers.h"
#include "host/supervisor/runners/process.h"

enum { MQ_BUCKETS = 256 };

typedef enum {
  MQ_STARTING,
  MQ_SERVING,
  MQ_RETIRING, /* finishes its tasks and gets no more */
  MQ_QUITTING,
} mq_runner_state;

typedef struct mq_runner {
  struct mq_runner *next;
  mq_process *process;
  mq_handlers *handlers;
  bool is_inspector;        /* it only loads the handlers and reports on them */
  mq_type *shared_type;     /* for a runner that cooperative tasks share */
  struct mq_tracer *tracer; /* NULL if tracing is off */
  mq_runner_state state;
  double changed_at;

  mq_tasks tasks;     /* by ticket */
  double assigned_at; /* when it last got a task while it had none */
  mq_task *first_queued;
  int queued; /* the last so many of the tasks */
  mq_task *buckets[MQ_BUCKETS];
  uint64_t next_ticket;

  /* For the watchdog. */
  uint64_t interrupted; /* a ticket */
  double interrupted_at;
  double measured_at;
} mq_runner;

/* The only way that its state changes. It never goes back to an earlier one. */
void mq_runner_set_state(mq_runner *self, mq_runner_state state);

/* Kills it, and every process that it started. */
void mq_runner_kill(mq_runner *self);

/* Sends it a task. A shared runner queues that, until it is given a slot too. */
void mq_runner_assign(mq_runner *self, mq_task *task);
void mq_runner_give_slot(mq_runner *self);

/* Leaves the task in no list. */
void mq_runner_unassign(mq_runner *self, mq_task *task);

/* The task with this ticket, or NULL. */
mq_task *mq_runner_find(mq_runner *self, uint64_t ticket);
