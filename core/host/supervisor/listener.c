#include "host/supervisor/host.h"

#include <inttypes.h>
#include <stdio.h>

enum { UNARMED = -1, FLOOD = 50, SQL_SIZE = 64 };

static const double TEST_EVERY = 5, TEST_TIME = 2, RETRY_DEAF = 30;
static const double ARM_AGAIN = 0.002, ARM_IF_COVERED = 1, DISARM_AFTER = 0.1;

/* When producers notify faster than FLOOD in a FLOOD_WINDOW, polling is cheaper for everybody. */
static const double FLOOD_WINDOW = 0.05, FLOOD_TIME = 0.25, FLOOD_POLL = 0.004;

static void judge(mq_host *host, bool hears) {
  mq_listener *self = &host->listener;
  if (self->has_verdict && self->hears == hears) return;
  if (!hears)
    mq_log_say(&host->log, MQ_WARN, "deaf",
               "notifications do not arrive, so tasks wait for the next poll; "
               "behind a pooler, give --listen-database a direct connection");
  else if (self->has_verdict)
    mq_log_say(&host->log, MQ_INFO, "listening", "notifications arrive again");
  self->has_verdict = true;
  self->hears = hears;
  host->lease.beat_at = 0;
}

static void count_wake(mq_listener *self) {
  double now = mq_now();
  if (now - self->counted_since > FLOOD_WINDOW) {
    self->counted_since = now;
    self->notifications = 0;
  }
  if (++self->notifications > FLOOD) self->flood_ends = now + FLOOD_TIME;
  if (self->slot == 0) self->arm_at = 0;
}

void mq_listener_notified(mq_host *host, const char *channel) {
  mq_listener *self = &host->listener;
  if (!strcmp(channel, "moonq_wake")) {
    count_wake(self);
    mq_claimer_wake(host);
  } else if (!strcmp(channel, "moonq_stop")) {
    host->lease.beat_at = 0;
  } else {
    if (self->stage == MQ_ON_TRIAL) self->stage = MQ_PROVEN;
    self->test_deadline = MQ_NEVER;
    judge(host, true);
  }
}

static void on_tested(mq_host *host, PGresult *const *results, const mq_error *error) {
  mq_listener *self = &host->listener;
  (void)results;
  if (self->test_deadline < MQ_NEVER) self->test_deadline = error ? MQ_NEVER : mq_now() + TEST_TIME;
}

static mq_statement about_test_channel(const mq_host *host, const char *command,
                                       char sql[SQL_SIZE]) {
  (void)snprintf(sql, SQL_SIZE, "%s moonq_%" PRId64, command, host->settings->id);
  return (mq_statement){.sql = sql};
}

bool mq_listener_test(mq_host *host) {
  mq_listener *self = &host->listener;
  if (self->stage == MQ_NEW || !self->link.connection.pg || !mq_host_is_due(host, self->test_at))
    return false;
  char sql[SQL_SIZE];
  mq_statement notify = about_test_channel(host, "notify", sql);
  self->test_at = host->now + TEST_EVERY;
  self->test_deadline = host->now + host->claimer.link.timeout + TEST_TIME;
  mq_link_send(&host->claimer.link, &notify, 1, on_tested);
  return true;
}

static void on_listening(mq_host *host, PGresult *const *results, const mq_error *error) {
  (void)results;
  if (!error) host->listener.stage++;
}

/* The real channels come after the test, so that a pooler's connections aren't left with them. */
static void listen_to_next(mq_host *host) {
  static const mq_statement real[] = {{.sql = "listen moonq_wake"}, {.sql = "listen moonq_stop"}};
  char sql[SQL_SIZE];
  mq_statement test = about_test_channel(host, "listen", sql);
  bool is_new = host->listener.stage == MQ_NEW;
  mq_link_send(&host->listener.link, is_new ? &test : real, is_new ? 1 : 2, on_listening);
}

/* Whatever committed before the lock was taken did not notify, so the claimer looks once more. */
static void on_armed(mq_host *host, PGresult *const *results, const mq_error *error) {
  mq_listener *self = &host->listener;
  if (error) return;
  mq_slice slot = mq_binary_column(results[0], "slot");
  int before = self->slot;
  self->slot = slot.data ? (int)mq_binary_integer(slot) : UNARMED;
  self->arm_at = mq_now() + (slot.data ? ARM_IF_COVERED : ARM_AGAIN);
  if (before != 0 || self->slot != 0) mq_claimer_wake(host);
}

static void on_disarmed(mq_host *host, PGresult *const *results, const mq_error *error) {
  (void)results;
  if (!error) host->listener.slot = UNARMED;
}

static void arm_or_disarm(mq_host *host) {
  mq_listener *self = &host->listener;
  mq_parameters parameters = {0};
  bool is_flooded = host->now < self->flood_ends;
  if (is_flooded) mq_claimer_wake_at(host, host->now + FLOOD_POLL);
  if (!is_flooded && mq_claimer_is_idle(host)) {
    self->busy_since = MQ_NEVER;
    if (self->slot <= 0 && mq_host_is_due(host, self->arm_at))
      mq_link_call(&self->link, MQ_REQUEST_arm, &parameters, on_armed);
    return;
  }
  self->busy_since = fmin(self->busy_since, host->now);
  self->arm_at = 0;
  if (self->slot == 0) self->slot = UNARMED;
  if (self->slot > 0 && (is_flooded || mq_host_is_due(host, self->busy_since + DISARM_AFTER))) {
    mq_add_int4(&parameters, self->slot);
    mq_link_call(&self->link, MQ_REQUEST_disarm, &parameters, on_disarmed);
  }
}

void mq_listener_advance(mq_host *host) {
  mq_listener *self = &host->listener;
  if (self->stage != MQ_NEW && mq_host_is_due(host, self->test_deadline)) {
    mq_link_close(&self->link);
    self->link.resume_at = self->has_verdict && !self->hears ? host->now + RETRY_DEAF : 0;
    self->stage = MQ_NEW;
    judge(host, false);
  }
  if (!mq_link_advance(&self->link)) return;
  if (self->opened_at != self->link.opened_at) {
    self->opened_at = self->link.opened_at;
    self->stage = MQ_NEW;
    self->slot = UNARMED;
    self->test_at = self->arm_at = 0;
    self->test_deadline = MQ_NEVER;
  }
  if (self->stage == MQ_LISTENING)
    arm_or_disarm(host);
  else if (self->stage != MQ_ON_TRIAL)
    listen_to_next(host);
}
