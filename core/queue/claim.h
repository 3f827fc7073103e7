/* Claiming: pending -> running.
 *
 * The database chooses the tasks: see sql/functions/claim. The claimer keeps the cursors that make
 * each claim cheap, knows when the next is worth making, and undoes one whose reply was lost. */
#pragma once

#include "base/clock.h"
#include "pg/request.h"
#include "queue/cursors.h"
#include "queue/worker.h"

typedef struct {
  int slots;                /* how many tasks can start at once */
  int wanted;               /* those, and the ones to prefetch */
  mq_buffer prefetch_types; /* a binary array; null for none */
  mq_slice top_up_type;     /* if it is only for more tasks of this type, to fill a batch */
  int32_t top_up_attempts;  /* the default of that type */
} mq_claim;

typedef struct {
  mq_worker *worker;
  int64_t token;      /* of the last claim. Its driver starts it at a random number */
  int64_t lost_token; /* of a claim that has had no reply, until it has been voided */
  double void_at;
  double most;        /* tasks in a claim, or 0 if none has timed out */
  mq_cursors cursors; /* its driver frees them */
  mq_tasks claimed;   /* in the order in which they should start; for the driver to take */
  uint64_t count;     /* of all the tasks that it has claimed */
  bool was_fenced;    /* the lease had lapsed; for the driver to clear */
  bool has_timed_out; /* the last claim or top-up has */
  bool is_drained;

  /* Of the last claim. */
  int wanted;
  double asked_at, claim_time; /* of the last claim */
  double claimed_at;
  bool had_slot;     /* it could take a task that can't be prefetched */
  bool has_more;     /* it left due tasks behind */
  bool needs_slot;   /* and the next of them is unlikely to be prefetched */
  bool is_exhausted; /* it left none, and no check for drained queues has followed */
  double task_bytes; /* on average, in its reply */

  /* A top-up leaves all of those as they are. */
  bool has_topped_up; /* one has had its reply; for the driver to clear */
  bool top_up_has_more;

  double wake_at;          /* when a task may next be due */
  int32_t lowest_priority; /* in the backlog */
  double urgent_until;     /* a task more urgent than the backlog may be about to become due */
} mq_claimer;

/* Adds a claim to the request. */
void mq_claimer_claim(mq_claimer *self, const mq_claim *claim, mq_request *request);

/* Adds the next claim of a search, which goes on until it has some tasks or none is left. Then it
 * adds nothing. Waking the claimer begins a new search. */
void mq_claimer_search(mq_claimer *self, int count, mq_request *request);

/* Starts one pending task ahead of all others, under a lease of its own. */
void mq_claimer_start(mq_claimer *self, mq_slice id, mq_request *request);

/* Undoes a claim whose reply was lost. No other may be made while this returns true. */
bool mq_claimer_void(mq_claimer *self, mq_alarm *alarm, mq_request *request);

/* Asks whether none of the worker's tasks is due or running, anywhere: see `is_drained`. */
void mq_claimer_check_drained(mq_claimer *self, mq_request *request);

/* Tasks may have become due. */
void mq_claimer_wake(mq_claimer *self);

/* A task's end may have made way for another of its kind. */
void mq_claimer_note_freed(mq_claimer *self, const mq_task *task);

/* Forgets the cursors, which may mean nothing to a new session's server, and wakes the claimer.
 * After a timeout it keeps them. */
void mq_claimer_rewind(mq_claimer *self);
