/* `work --health`: answers /healthz and /metrics on a thread of its own, from figures that the
 * supervisor keeps up to date. Zeroed, it is stopped. */
#pragma once

#include "host/httpd/socket.h"
#include "queue/outcome.h"
#include "trace/exporter.h"

#include <stdatomic.h>

typedef struct {
  struct MHD_Daemon *daemon;
  mq_web_socket socket;
  const mq_exporter *exporter; /* NULL if tracing is off */
  _Atomic double serves_until; /* so a supervisor that hangs is soon seen to */
  _Atomic int slots;
  _Atomic int running;
  _Atomic int waiting;
  _Atomic int unwritten;
  _Atomic uint64_t attempts[MQ_NO_VERDICT];
} mq_health;

/* Returns NULL, or else why it can't. */
const char *mq_health_start(mq_health *self, const char *host, const char *port);

void mq_health_stop(mq_health *self);
