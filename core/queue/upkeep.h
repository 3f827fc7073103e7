/* The chores that all workers share: rescue, expiry, schedules and pruning. A sweep is one round.
 */
#pragma once

#include "base/clock.h"
#include "pg/request.h"

typedef struct {
  double lease; /* the longest that it honours a lapsed lease after an outage */
  double sweep_at;
  double prune_at;
  double sent_at;
  double batch; /* rows for each chore, or 0 if no sweep has timed out */
  bool is_pruning;
  bool has_swept;
  bool has_more; /* the last sweep changed something, and knows of more to do soon */

  /* For the driver to clear. */
  int64_t rescued;
  bool has_freed;    /* tasks may have become ready */
  char problem[512]; /* why the database refused a whole chore, or empty */
} mq_upkeep;

/* Adds a sweep; the next is due at `sweep_at`. `contact` is for how many seconds the worker has
 * reached the database without a break. */
void mq_upkeep_sweep(mq_upkeep *self, double contact, mq_request *request);
