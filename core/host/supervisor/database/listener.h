/* The connection that hears of new and cancelled tasks.
 *
 * A pooler accepts LISTEN and delivers nothing, and a broken network says nothing. So the listener
 * is trusted only while test notifications, sent on another connection, keep arriving.
 *
 * A LISTEN would also stay behind in a pooler's session, so the listener first probes whether it
 * keeps one backend to itself. It does if it is direct, or behind a pooler in session mode. */
#pragma once

#include "host/supervisor/database/link.h"

typedef enum {
  MQ_PROBING,
  MQ_SHARED,
  MQ_PRIVATE,
  MQ_TESTING,
  MQ_TESTED,
  MQ_LISTENING
} mq_listener_stage;

typedef struct {
  mq_link link;
  mq_wakeups wakeups;
  int64_t id; /* of the host, which names its test channel */
  char sql[64];
  mq_listener_stage stage;
  int probes;       /* that have been answered */
  int64_t backend;  /* the process that answered the first */
  double opened_at; /* of the connection that `stage` and `wakeups` are about */
  double test_at;
  double test_deadline;
  bool knows; /* whether it hears */
  bool hears;
} mq_listener;

/* Judges the last test. Returns whether that changed `hears`. */
bool mq_listener_judge(mq_listener *self);

/* Adds a probe or a test to a request for another link, if one is due. Returns whether it did. */
bool mq_listener_test(mq_listener *self, mq_request *request);

/* The last two are for mq_wakeups_advance. */
void mq_listener_advance(mq_listener *self, double demoted_at, const mq_worker *worker,
                         mq_readiness readiness);
