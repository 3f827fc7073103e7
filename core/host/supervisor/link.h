/* One of the supervisor's connections, on its event loop. It keeps itself connected, with backoff,
 * and takes one request at a time. */
#ifndef MOONQ_HOST_SUPERVISOR_LINK_H
#define MOONQ_HOST_SUPERVISOR_LINK_H

#include "pg/parameters.h"
#include "queue/request.h"

#include <uv.h>

typedef struct mq_host mq_host;

/* `error` is NULL after a success. The results are valid during the call, which sends nothing. */
typedef void mq_on_reply(mq_host *host, PGresult *const *results, const mq_error *error);

typedef struct {
  mq_host *host;
  const char *name;
  const char *conninfo;
  double timeout;
  double longest_pause;
  bool judges_errors; /* the server's errors are the caller's to log and wait out */
  void (*on_notification)(mq_host *host, const char *channel);

  mq_connection connection;
  uv_poll_t *poll;
  int polled; /* its descriptor */
  mq_on_reply *on_reply;
  int first_result;
  int failures;       /* since it was last well */
  double well_at;     /* unless it fails again first */
  bool has_succeeded; /* since the last failure */
  double resume_at;
  double opened_at;
} mq_link;

/* Connects and enforces deadlines. Returns whether a request may be sent. */
bool mq_link_advance(mq_link *self);

/* Sends a request of the queue's, and frees its parameters. */
void mq_link_call(mq_link *self, mq_request_id request, mq_parameters *parameters,
                  mq_on_reply *on_reply);

/* Sends statements in one transaction. */
void mq_link_send(mq_link *self, const mq_statement *statements, int count, mq_on_reply *on_reply);

/* Whether the server refused a statement for what it is, so that sending it again is no use. */
bool mq_is_refusal(const mq_error *error);

/* Drops any request without a reply. The link connects again if it is advanced. */
void mq_link_close(mq_link *self);

#endif
