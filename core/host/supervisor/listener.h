/* Hears of new and cancelled tasks. It only makes them prompt: polling finds them anyway.
 *
 * A pooler accepts LISTEN and delivers nothing, and a broken network says nothing. So the listener
 * is trusted only while test notifications, sent on another connection, keep arriving. */
#ifndef MOONQ_HOST_SUPERVISOR_LISTENER_H
#define MOONQ_HOST_SUPERVISOR_LISTENER_H

#include "host/supervisor/link.h"

typedef enum { MQ_NEW, MQ_ON_TRIAL, MQ_PROVEN, MQ_LISTENING } mq_listener_stage;

typedef struct {
  mq_link link;
  mq_listener_stage stage; /* of this connection */
  double opened_at;        /* of the connection that `stage` is about */
  bool hears;
  bool has_verdict; /* on whether it hears */
  double test_at;
  double test_deadline;
  int slot; /* the lock that asks producers to notify; 0 if others hold them all; else negative */
  double arm_at;
  double busy_since;
  double flood_ends;
  double counted_since;
  int notifications;
} mq_listener;

void mq_listener_advance(mq_host *host);
void mq_listener_notified(mq_host *host, const char *channel);

/* Sends a test on the claimer's link, which must be free, if one is due. Returns whether it did. */
bool mq_listener_test(mq_host *host);

#endif
