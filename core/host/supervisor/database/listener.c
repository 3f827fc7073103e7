#include "host/supervisor/database/listener.h"
#include "base/interval.h"

#include <inttypes.h>
#include <stdio.h>

static const double TEST_EVERY = 5, TEST_TIME = 2, RETRY_DEAF = 30;

/* Another link sends every third probe. A pooler that hands out its latest backend then gives that
 * link the listener's, and one that alternates gives the listener two different ones. */
enum { PROBES = 13, OTHERS_PROBE = 3 };
static const char PROBE[] = "select pg_catalog.pg_backend_pid() as backend";

static bool set_hears(mq_listener *self, bool hears) {
  if (self->knows && self->hears == hears) return false;
  if (!hears)
    mq_log_say(self->link.log, MQ_WARN, "deaf",
               "notifications do not arrive, so tasks wait for the next poll; "
               "behind a pooler, give --listen-database a direct connection");
  else if (self->knows)
    mq_log_say(self->link.log, MQ_INFO, "listening", "notifications arrive again");
  self->knows = true;
  self->hears = hears;
  return true;
}

bool mq_listener_judge(mq_listener *self) {
  if (self->wakeups.has_other) {
    self->wakeups.has_other = false;
    self->test_deadline = MQ_NEVER;
    mq_wakeups_keep_lead(&self->wakeups);
    if (self->stage == MQ_TESTING) self->stage = MQ_TESTED;
    return set_hears(self, true);
  }
  bool is_shared = self->stage == MQ_SHARED;
  if (!is_shared && (self->stage < MQ_TESTING || !mq_is_due(self->link.alarm, self->test_deadline)))
    return false;
  mq_link_close(&self->link);
  self->link.resume_at = is_shared || (self->knows && !self->hears) ? mq_now() + RETRY_DEAF : 0;
  self->stage = MQ_PROBING;
  self->probes = 0;
  return set_hears(self, false);
}

static bool is_others_probe(const mq_listener *self) {
  return self->stage == MQ_PROBING && (self->probes + 1) % OTHERS_PROBE == 0;
}

static void count_probe(mq_listener *self, bool is_private) {
  if (!is_private)
    self->stage = MQ_SHARED;
  else if (++self->probes == PROBES || self->backend == PQbackendPID(self->link.connection.pg))
    self->stage = MQ_PRIVATE; /* only a pooler makes up the process id that it gives at login */
}

static void on_own_probe(void *listener, const mq_reply *reply) {
  mq_listener *self = listener;
  if (reply->error) return;
  int64_t backend = mq_reply_integer(reply, "backend");
  if (self->probes == 0) self->backend = backend;
  count_probe(self, backend == self->backend);
}

static void on_others_probe(void *listener, const mq_reply *reply) {
  mq_listener *self = listener;
  if (!reply->error && is_others_probe(self))
    count_probe(self, mq_reply_integer(reply, "backend") != self->backend);
}

static void add_about_test_channel(mq_listener *self, const char *command, mq_request *request) {
  (void)snprintf(self->sql, sizeof self->sql, "%s moonq_%" PRId64, command, self->id);
  mq_add_statement(request, self->sql);
}

static void on_test_sent(void *listener, const mq_reply *reply) {
  mq_listener *self = listener;
  if (self->test_deadline == MQ_NEVER) return;
  self->test_deadline = reply->error ? MQ_NEVER : mq_now() + TEST_TIME;
  /* The next test would put the deadline off, so this one is judged first. */
  if (!reply->error) self->test_at = fmax(self->test_at, self->test_deadline);
}

bool mq_listener_test(mq_listener *self, mq_request *request) {
  mq_alarm *alarm = self->link.alarm;
  if (is_others_probe(self)) {
    request->callback = (mq_callback){on_others_probe, self};
    mq_add_statement(request, PROBE);
    return true;
  }
  if (self->stage < MQ_TESTING || !self->link.connection.pg || !mq_is_due(alarm, self->test_at))
    return false;
  self->test_at = alarm->now + mq_interval(TEST_EVERY);
  self->test_deadline = alarm->now + self->link.timeout + TEST_TIME;
  request->callback = (mq_callback){on_test_sent, self};
  request->uses_no_table = true;
  add_about_test_channel(self, "notify", request);
  return true;
}

static void on_listening(void *listener, const mq_reply *reply) {
  if (!reply->error) ((mq_listener *)listener)->stage++;
}

void mq_listener_advance(mq_listener *self, double demoted_at, const mq_worker *worker,
                         mq_readiness readiness) {
  if (!self->link.connection.pg) mq_wakeups_reset(&self->wakeups); /* which ends its polling */
  if (!mq_link_advance(&self->link, demoted_at)) return;
  if (self->opened_at != self->link.opened_at) {
    self->opened_at = self->link.opened_at;
    self->stage = MQ_PROBING;
    self->probes = 0;
    mq_wakeups_reset(&self->wakeups);
    self->test_at = 0;
    self->test_deadline = MQ_NEVER;
  }
  mq_request request = {.callback = {on_listening, self}};
  if (self->stage == MQ_PROBING && !is_others_probe(self)) {
    request.callback.on_reply = on_own_probe;
    mq_add_statement(&request, PROBE);
  } else if (self->stage == MQ_PRIVATE) {
    add_about_test_channel(self, "listen", &request);
  } else if (self->stage == MQ_TESTED) {
    mq_add_statement(&request, "listen moonq_wake");
    mq_add_statement(&request, "listen moonq_stop");
  } else if (self->stage == MQ_LISTENING) {
    mq_wakeups_advance(&self->wakeups, worker, readiness, self->link.alarm, &request);
  }
  mq_link_send(&self->link, &request);
}
