/* Notifications of new and cancelled tasks. They only make those prompt: polling finds them anyway.
 *
 * Producers notify only while an idle worker holds advisory locks that ask for it. Taking those is
 * called arming: see sql/functions/waiting/waking.sql. Among workers that serve the same tasks only
 * one gets them, and that leader alone claims when it is notified. It steps down when it is full,
 * or has been at work for a while, and the worker with the least to do takes its place. */
#pragma once

#include "base/clock.h"
#include "pg/request.h"
#include "queue/worker.h"

/* It is about one session, and is reset when that ends. */
typedef struct {
  mq_buffer locks;         /* a binary array; null unless it leads */
  mq_buffer lacking;       /* likewise, those that it relies on others to hold; or null */
  mq_buffer types, queues; /* binary arrays of the hashes that it serves; null for all */
  bool is_armed;           /* as of the last try, every lock that it needs had a holder */
  bool is_outdated;        /* it no longer serves what it armed for; for the driver to set */
  bool was_woken;          /* since it came to lead */
  double arm_at;
  double kept_out_since; /* by committing producers, with no task claimed meanwhile; or 0 */
  uint64_t claimed;
  double busy_since; /* or 0 */
  double flood_ends;
  double counted_since;
  int count;

  /* For the driver to clear. */
  bool has_work;    /* tasks may have become due */
  bool has_cancels; /* a running task was cancelled */
  bool has_other;   /* a notification came on some other channel */
} mq_wakeups;

/* How a worker stands towards new tasks. */
typedef struct {
  bool is_idle;     /* it could start one now */
  bool has_backlog; /* its last claim left due tasks behind */
  double load;      /* the share of its slots that are in use */
  uint64_t claimed; /* tasks, ever */
} mq_readiness;

/* `out_of_memory` is as in mq_buffer. */
mq_wakeups mq_wakeups_new(bool *out_of_memory);

/* Takes in the notifications that the connection has received. Given NULL, it discards them. */
void mq_wakeups_read(mq_wakeups *self, PGconn *pg);

/* Takes in one from the channel moonq_wake, which the driver has read itself. */
void mq_wakeups_note(mq_wakeups *self, const char *payload);

/* Arms an idle worker, or disarms a busy one, if either is due. If that fails, nobody knows which
 * locks the session has, so the driver must end it. */
void mq_wakeups_arm(mq_wakeups *self, const mq_worker *worker, mq_readiness readiness,
                    mq_alarm *alarm, mq_request *request);

/* Has a leader arm again. The server ends its session after 12 s without a statement. */
void mq_wakeups_keep_lead(mq_wakeups *self);

/* Gives up its locks now, if it has any. */
void mq_wakeups_disarm(mq_wakeups *self, bool has_backlog, mq_request *request);

/* When to look for tasks unasked, because it has disarmed under a flood of notifications. */
double mq_wakeups_poll_at(const mq_wakeups *self, double now);

/* Forgets the session, and frees its buffers. */
void mq_wakeups_reset(mq_wakeups *self);
