/* One of the supervisor's connections, on its event loop. It keeps itself connected, with backoff,
 * and takes one request at a time. */
#pragma once

#include "host/supervisor/log.h"
#include "queue/wakeups.h"

#include <uv.h>

typedef struct {
  uv_loop_t *loop;
  mq_alarm *alarm;
  mq_log *log;
  const char *name;
  const char *conninfo;
  double timeout;
  double longest_pause;
  bool leaves_errors;  /* the server's errors are the caller's to log and wait out */
  bool may_fail;       /* a failure is expected, and is not logged */
  mq_wakeups *wakeups; /* that its notifications go to, if any */

  mq_connection connection;
  uv_poll_t *poll;
  int polled; /* its descriptor */
  bool awaits_reply;
  double sent_at;
  mq_callback callback;
  int failures;        /* since it last recovered */
  double recovered_at; /* unless it fails again first */
  bool has_succeeded;  /* since the last failure */
  double resume_at;
  double opened_at;
} mq_link;

/* Connects, and enforces deadlines. A connection that was opened before `demoted_at` is replaced.
 * Returns whether a request may be sent. */
bool mq_link_advance(mq_link *self, double demoted_at);

/* Whether it is connected, and not pausing after a failure. */
bool mq_link_is_up(const mq_link *self);

/* Sends the request, unless it is empty, and frees it. */
void mq_link_send(mq_link *self, mq_request *request);

/* Drops any request without a reply. The link connects again if it is advanced. */
void mq_link_close(mq_link *self);
