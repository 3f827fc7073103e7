/* The supervisor's end of a runner: its process, its frames, and the jobs that it was given. */
#ifndef MOONQ_HOST_SUPERVISOR_CHILD_H
#define MOONQ_HOST_SUPERVISOR_CHILD_H

#include "host/channel/board.h"
#include "host/supervisor/handlers.h"
#include "host/supervisor/job.h"

#include <uv.h>

enum { MQ_BUCKETS = 256 };

typedef struct mq_host mq_host;

typedef enum {
  MQ_STARTING,
  MQ_SERVING,
  MQ_RETIRING, /* finishes its jobs and gets no more */
  MQ_QUITTING,
} mq_child_state;

typedef struct mq_child {
  struct mq_child *next;
  mq_host *host;
  mq_frame_kind role;   /* its first frame */
  mq_type *shared_type; /* for a runner that cooperative tasks share */
  mq_handlers *handlers;
  mq_child_state state;
  double since; /* its last change of state, or when it was last given jobs */

  uv_process_t process;
  uv_pipe_t socket;
  uv_pipe_t errors;
  int open_handles;
  mq_board *board;
  mq_buffer inbox;
  mq_buffer outbox;
  mq_buffer error_line; /* not yet logged */
  mq_buffer error_tail;

  mq_jobs jobs; /* by ticket */
  mq_job *first_queued;
  int queued; /* the last so many of the jobs */
  mq_job *buckets[MQ_BUCKETS];
  uint64_t next_ticket;
  uint64_t interrupted; /* a ticket */
  double interrupted_at;
  double measured_at;
} mq_child;

/* Starts a runner, which stays in the host's list until it exits. Returns NULL on failure. */
mq_child *mq_child_spawn(mq_host *host, mq_frame_kind role, mq_handlers *handlers);

/* Queues a frame. mq_child_flush sends them. */
void mq_child_send(mq_child *self, const mq_frame *frame);
void mq_child_flush(mq_child *self);

/* Acts on all the frames that it has written. */
void mq_child_collect(mq_child *self);

void mq_child_signal(mq_child *self, int signal_number);

/* Kills it, and every process that it started. */
void mq_child_kill(mq_child *self);

/* These two are in ledger.c, and are called from child.c. The first returns false for nonsense. */
bool mq_child_heard(mq_child *self, const mq_frame *frame);
void mq_child_exited(mq_child *self, int64_t status, int signal_number);

/* Hands over a job that is in no list. A shared runner queues it, unless it gets a slot too. */
void mq_child_give(mq_child *self, mq_job *job);
void mq_child_give_slot(mq_child *self);

/* Takes back the jobs that it has not started, to the host's ready ones. */
void mq_child_revoke(mq_child *self);

/* Lets it finish what it has started, and then quit. */
void mq_child_retire(mq_child *self);

#endif
