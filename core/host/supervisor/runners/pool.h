/* All the runners, and the tasks on their way to and from them. It knows nothing of the database.
 */
#pragma once

#include "base/clock.h"
#include "host/supervisor/runners/batch.h"
#include "host/supervisor/runners/runner.h"
#include "host/supervisor/settings.h"

typedef struct {
  const mq_settings *settings;
  uv_loop_t *loop;
  mq_alarm *alarm;
  mq_log *log;
  mq_handlers *handlers; /* that new tasks get; NULL until some have been loaded */
  int permits;           /* the file that counts the handlers' connections */
  double lease_ends;
  double lease_margin;
  mq_runner *runners; /* the oldest first */
  mq_tasks ready;     /* in the order in which they should start */
  mq_tasks filling;   /* the batches that are not ready yet, and take no slot */
  double spawn_at;
  double made_room_at; /* when a runner was last stopped to free its processes */
  double stale_at;
  double watched_at;
  int quick_streak;      /* how many quick tasks have ended since one was prefetched in vain */
  double quick_duration; /* of the last few of them */
  bool has_flushes;      /* a handler may be waiting for its output to be written */

  /* For the loop to take. */
  mq_tasks ended;
  bool has_progress;
  bool has_steps; /* a handler has offered one */
  bool has_output;
  bool awaits_output; /* a handler has begun to wait for some */
  bool has_freed;     /* a handler's own commit may have made other tasks ready */
} mq_pool;

typedef struct {
  int running; /* the slots in use */
  int waiting; /* the tasks that are ready, or behind another in a runner */
} mq_pool_counts;

mq_pool_counts mq_pool_count(const mq_pool *self);

/* Starts a runner, for one task at a time or for the tasks of a cooperative type to share. */
void mq_pool_spawn(mq_pool *self, mq_type *shared_type);

/* Starts no runner for a while, after one has failed to or while processes are scarce. */
void mq_pool_pause(mq_pool *self);

/* Starts an inspector. It fills in the handlers that this returns, which the caller releases. */
mq_handlers *mq_pool_inspect(mq_pool *self);

/* As PID 1, a host inherits the programs that handlers leave behind. This reaps those that have
 * ended. Returns false if it must be called again, after libuv has reaped a runner. */
bool mq_pool_reap_orphans(const mq_pool *self);

/* Tells every runner when the lease ends. */
void mq_pool_set_lease(mq_pool *self, double ends);

/* Takes newly claimed tasks. Those that must not or can't be run are given back. `has_more` is
 * as for mq_batch_gather. */
void mq_pool_accept(mq_pool *self, mq_tasks *claimed, bool may_run, bool has_more);

/* Ends a task that is assigned to no runner. The stand-in of a batch is freed. */
void mq_pool_end(mq_pool *self, mq_task *task, mq_verdict verdict);

/* Makes the tasks that a runner has not started ready again. */
void mq_pool_revoke(mq_pool *self, mq_runner *runner);

/* Lets a runner finish what it has started, and then quit. */
void mq_pool_retire(mq_pool *self, mq_runner *runner);
void mq_pool_retire_all(mq_pool *self);

/* Ends every task that has not started, at no cost in attempts. */
void mq_pool_give_back(mq_pool *self);

/* The same, for the tasks of one type. */
void mq_pool_give_back_type(mq_pool *self, mq_slice name);
