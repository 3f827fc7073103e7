/* Drives the protocol of core/queue over the host's connections. It knows nothing of runners. */
#pragma once

#include "host/supervisor/database/listener.h"
#include "host/supervisor/database/policy.h"
#include "host/supervisor/database/problems.h"
#include "host/supervisor/database/spare.h"
#include "host/supervisor/settings.h"
#include "queue/emitter.h"
#include "queue/lease.h"
#include "queue/recorder.h"
#include "queue/saver.h"
#include "queue/upkeep.h"

typedef struct {
  const mq_settings *settings;
  mq_alarm *alarm;
  mq_log *log;
  mq_worker worker;
  mq_link lease_link; /* does nothing else, so that nothing can delay a renewal */
  mq_lease lease;
  mq_link claim_link;
  mq_claimer claimer;
  int claim_term; /* of the lease, when the last claim was sent */
  mq_link outcome_link;
  mq_write write;
  mq_spare spare;
  mq_write spare_write;
  mq_recorder recorder;
  mq_emitter emitter;
  bool was_output; /* the last write on the outcomes' link, so that neither starves the other */
  mq_saver saver;
  bool was_steps;          /* the same, for steps and the other two */
  bool has_followed_write; /* the last reply on that link woke the claimer */
  mq_upkeep upkeep;
  mq_problems problems;
  mq_listener listener;

  /* The loop sets these. */
  mq_handlers *to_declare;
  bool is_stopping;
} mq_database;

/* The struct must not move afterwards. */
void mq_database_open(mq_database *self, const mq_settings *settings, uv_loop_t *loop,
                      mq_alarm *alarm, mq_log *log);

/* Whether the host may claim and start tasks. */
static inline bool mq_database_is_serving(const mq_database *self) {
  return self->lease.ends > 0 && !self->is_stopping;
}

/* From now on it claims the types of these handlers. */
void mq_database_serve(mq_database *self, const mq_handlers *handlers);

/* Notices if the lease has run out, and logs what became of it. Returns whether it was lost. */
bool mq_database_check_lease(mq_database *self);

/* Why the host can't go on, or NULL. */
const char *mq_database_problem(const mq_database *self);

/* Acts on the other replies, and sends each free connection its next request. `has_ready` says that
 * claimed tasks are waiting for a slot. It fills in the load's figures about outcomes. */
void mq_database_advance(mq_database *self, mq_load *load, bool has_ready);

void mq_database_close(mq_database *self);
