/* Decides when to claim, and how much.
 *
 * A claim goes on from where the last one stopped, which is cheap whatever lies behind. A survey
 * starts afresh, and so finds new lanes and late commits, at a cost that grows with dead rows. The
 * claimer surveys at each poll; when it is woken, if idle; and for a small share of the time if
 * busy. */
#ifndef MOONQ_HOST_SUPERVISOR_CLAIMER_H
#define MOONQ_HOST_SUPERVISOR_CLAIMER_H

#include "host/supervisor/handlers.h"
#include "host/supervisor/link.h"

typedef struct {
  mq_link link;
  int64_t token;
  int64_t lost_token; /* of a claim whose reply never came, until it has been refunded */
  int term;           /* of the lease, when the last claim was sent */
  mq_buffer levels;   /* where it stands, in the database's own terms */

  bool has_more;     /* the last claim left due tasks behind */
  bool needs_slot;   /* and the next of them can't be prefetched */
  bool was_woken;    /* since the last claim was sent */
  bool is_survey;    /* the last claim was one */
  bool found_none;   /* and it found nothing */
  bool is_in_survey; /* it was one, or only passing has followed one */
  bool had_slot;     /* the last claim could take a task that can't wait */
  double wake_at;    /* when something calls for a survey */
  double surveyed_at;
  double survey_took;

  /* When a task more urgent than its backlog ended, and may have let another go; 0 once surveys
   * find no more. Until then it heeds wake-ups, and prefetches little: a limited task waits that
   * out. */
  double outranked_at;
  int32_t lowest_priority; /* in that backlog */

  double task_bytes; /* on average, in the last reply */

  int streak;  /* of quick tasks that have ended in a row */
  double pace; /* of those */
} mq_claimer;

void mq_claimer_advance(mq_host *host);

/* Tasks may have become due. */
void mq_claimer_wake(mq_host *host);
void mq_claimer_wake_at(mq_host *host, double when);

/* A task has ended, and may have made way for another of its kind. */
void mq_claimer_freed(mq_host *host, const mq_task *task);

/* Forgets where it stands, because the types have changed. */
void mq_claimer_rewind(mq_host *host);

/* A task of this type has ended. */
void mq_claimer_measure(mq_host *host, const mq_type *type);

/* Whether the host has a free slot and knows of nothing to put in it. */
bool mq_claimer_is_idle(const mq_host *host);

#endif
