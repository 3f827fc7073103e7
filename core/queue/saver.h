/* Saves the steps of a host's tasks in shared commits, which costs a fraction of a commit for each.
 * What is offered during one write goes into the next.
 *
 * It only ever does the easy case, and tries nothing twice. A step that meets a lock, a fence or an
 * error, or that would have to wait long, is declined. Its handler then writes it on its own
 * connection, as it would without a host, and so meets its own trouble and nobody else's. */
#pragma once

#include "base/clock.h"
#include "pg/request.h"
#include "queue/worker.h"

typedef struct {
  mq_worker *worker;
  bool has_offers;
  double decline_at; /* those that it has not sent by then */
  bool has_answers;  /* some step is saved, declined or unknown; for the driver to clear */
} mq_saver;

/* Says that a task's step has become MQ_STEP_OFFERED. */
void mq_saver_note_offer(mq_saver *self, double now);

/* Adds a write, if any step is on offer. Returns whether it did. Only one may be under way. */
bool mq_saver_write(mq_saver *self, mq_request *request);

/* Declines what is on offer if it has waited too long, or if too few tasks run to share with. */
void mq_saver_decline(mq_saver *self, int running, mq_alarm *alarm);
