/* Notifications of new and cancelled tasks. They only make those prompt: polling finds them anyway.
 *
 * Producers notify only while an idle worker holds advisory locks, called flags, that ask for it.
 * Taking those is called arming: see sql/functions/waking/. Among workers that serve the same tasks
 * only one gets them, and that leader alone claims when it is notified. It steps down when it is
 * full, or has been at work for a while, and the worker with the least to do takes its place.
 *
 * Under load, a notification and a claim for each task cost far more than the tasks do. So when
 * notifications overlap, the leader spaces its claims out, and each gathers several tasks. When
 * they come in a crowd, it also lowers its flags, and polls. */
#pragma once

#include "base/clock.h"
#include "pg/request.h"
#include "queue/watched.h"
#include "queue/worker.h"

/* Seconds between a loaded leader's claims. */
#define MQ_CLAIM_SPACING 0.01

/* `enter` in wakeups.c makes every change, and has the table of those that are possible. */
typedef enum {
  MQ_UNARMED,   /* it holds no lock, and asks for the lead once it is idle */
  MQ_FOLLOWING, /* another worker has the lead */
  MQ_RAISING,   /* it leads, but a flag may be down, so it looks for tasks after each try */
  MQ_LEADING,   /* it leads, and producers notify it */
  MQ_POLLING    /* it leads, and producers don't notify it */
} mq_wakeup_state;

/* Counts what has happened since a moment. */
typedef struct {
  double since;
  uint64_t count;
} mq_tally;

/* It is about one session, and is reset when that ends. */
typedef struct {
  mq_wakeup_state state;
  mq_buffer locks;         /* a binary array; null unless it leads */
  mq_buffer lacking;       /* likewise, those that it relies on others to hold; or null */
  mq_buffer types, queues; /* binary arrays of the hashes that it serves; null for all */
  double arm_at;
  double kept_out_since; /* by committing producers, with no task claimed meanwhile; or 0 */
  bool was_woken;        /* since it came to lead */
  double busy_since;     /* or 0 */
  uint64_t claimed;      /* this and the next are as in the last mq_readiness */
  double claimed_at;

  double notified_at; /* of a task that it serves */
  double overlaps;    /* of those notifications, lately */
  double put_off_at;  /* when one last had its claim wait */
  bool is_hurried;    /* the next must not */

  mq_tally arrivals;    /* of tasks, while it doesn't poll */
  double crowded_until; /* a leader polls at least until then */
  mq_tally gathered;    /* the tasks that its latest polls have brought */
  bool polls_pay;       /* the polls before those brought enough */

  /* For the driver to set. */
  bool is_outdated;    /* it no longer serves what it armed for */
  int outcome_backend; /* the server's process that writes this worker's outcomes, or 0 */
  mq_watched *watched; /* where to note the tasks that get a watcher, or NULL */
  mq_buffer *held;     /* where to add the types that get a hold, each with its NUL; or NULL */

  /* For the driver to clear. */
  bool has_news;       /* any notification has come */
  bool has_work;       /* tasks may have become due */
  bool has_plain_work; /* the same, but its claim may come MQ_CLAIM_SPACING after the last */
  bool has_echo;       /* tasks are due, says `outcome_backend`, whose reply may say so too */
  bool has_cancels;    /* a running task was cancelled */
  bool has_other;      /* a notification came on some other channel */
} mq_wakeups;

/* How a worker stands towards new tasks. */
typedef struct {
  bool is_idle;      /* it could start one now */
  bool has_backlog;  /* its last claim left due tasks behind */
  double load;       /* the share of its slots that are in use */
  uint64_t claimed;  /* tasks, ever */
  double claimed_at; /* when its last claim was answered */
} mq_readiness;

/* `out_of_memory` is as in mq_buffer. */
mq_wakeups mq_wakeups_new(bool *out_of_memory);

/* Takes in the notifications that the connection has received. Given NULL, it discards them. */
void mq_wakeups_read(mq_wakeups *self, PGconn *pg);

/* Takes in one from the channel moonq_wake, which the driver has read itself. */
void mq_wakeups_note(mq_wakeups *self, const char *payload, double now);

/* Adds the statement that takes or gives up locks, if one is due. If that fails, nobody knows which
 * locks the session has, so the driver must end it. */
void mq_wakeups_advance(mq_wakeups *self, const mq_worker *worker, mq_readiness readiness,
                        mq_alarm *alarm, mq_request *request);

/* Has a leader arm again. The server ends its session after 12 s without a statement. */
void mq_wakeups_keep_lead(mq_wakeups *self);

/* Gives up its locks now, if it has any. */
void mq_wakeups_disarm(mq_wakeups *self, bool has_backlog, mq_request *request);

/* When to look for tasks unasked, given when the last claim was answered. */
double mq_wakeups_poll_at(const mq_wakeups *self, double claimed_at);

/* Forgets the session, and frees its buffers. */
void mq_wakeups_reset(mq_wakeups *self);
