/* A failover to a standby that lags, or a crash without synchronous_commit, can undo a claim or an
 * outcome that the database had confirmed, and yet leave the lease. So after every reconnection the
 * host compares the tasks that it holds with those that the database says it holds. */
#ifndef MOONQ_HOST_SUPERVISOR_AUDIT_H
#define MOONQ_HOST_SUPERVISOR_AUDIT_H

#include <stdbool.h>

typedef struct mq_host mq_host;

typedef struct {
  double sent_at;
  double passed_at; /* when the last one that was answered was sent */
} mq_audit;

/* Sends one on the claimer's link, which must be free, if one is due. Returns whether it did. */
bool mq_audit_send(mq_host *host);

#endif
