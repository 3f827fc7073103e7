/* The host's one lease, renewed on a connection that does nothing else. The reply to each renewal
 * also names the tasks that were cancelled. */
#ifndef MOONQ_HOST_SUPERVISOR_LEASE_H
#define MOONQ_HOST_SUPERVISOR_LEASE_H

#include "host/supervisor/link.h"

typedef struct {
  mq_link link;
  double margin; /* how long before the database's expiry the handlers are stopped */
  double ends;   /* when that is, or 0 while there is no lease */
  int term;      /* counts the leases that it has lost; a claim made under an earlier one is void */
  double sent_at;
  double beat_at;
  double contact_since;
  double demoted_at; /* when the server was last found to have become read-only */
  bool was_held;
  bool has_left;
} mq_lease;

void mq_lease_advance(mq_host *host);

/* Stops every task if the lease has run out. Returns whether it is held. */
bool mq_lease_check(mq_host *host);

#endif
