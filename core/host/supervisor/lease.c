#include "host/supervisor/host.h"

/* While tasks run, it beats often enough to stop a cancelled one within a second without NOTIFY. */
static const double BEATS_PER_LEASE = 5, BUSY_INTERVAL = 0.5;

static void lose(mq_host *host, const char *why) {
  host->lease.ends = 0;
  host->lease.term++;
  mq_log_say(&host->log, MQ_ALERT, "lease_lost", "%s, so its tasks are stopped", why);
  mq_watch_stop_all(host, MQ_LOST);
}

bool mq_lease_check(mq_host *host) {
  if (host->lease.ends > 0 && mq_now() >= host->lease.ends)
    lose(host, "the host could not renew its lease in time");
  return host->lease.ends > 0;
}

static void announce(mq_host *host) {
  const mq_settings *settings = host->settings;
  mq_log_begin(&host->log, MQ_INFO, "started");
  mq_log_text(&host->log, "worker", mq_slice_of(settings->name));
  mq_log_text(&host->log, "version", mq_slice_of(MQ_VERSION));
  mq_log_integer(&host->log, "handlers", (uint64_t)host->handlers->count);
  mq_log_integer(&host->log, "concurrency", (uint64_t)settings->concurrency);
  mq_log_end(&host->log, (mq_slice){0});
}

/* The lease is counted from when the renewal was sent, which is before the database saw it. */
static void extend(mq_host *host) {
  mq_lease *self = &host->lease;
  double ends = self->sent_at + host->settings->lease - self->margin;
  if (ends <= mq_now()) return;
  if (self->ends == 0) {
    self->contact_since = mq_now();
    mq_claimer_wake(host);
    if (self->was_held) mq_log_say(&host->log, MQ_INFO, "lease_regained", "claiming again");
    if (!self->was_held) announce(host);
  }
  self->was_held = true;
  self->ends = ends;
  for (mq_child *child = host->children; child; child = child->next)
    if (child->role != MQ_FRAME_INSPECT) child->board->lease_ends = ends;
}

/* Only the lease is sure to write. Any other connection could go on reading the old server. */
static void leave_demoted_server(mq_host *host) {
  host->lease.demoted_at = mq_now();
  for (mq_child *child = host->children; child; child = child->next)
    if (child->state == MQ_SERVING) mq_child_retire(child);
}

static void on_beat(mq_host *host, PGresult *const *results, const mq_error *error) {
  mq_lease *self = &host->lease;
  if (error) {
    self->beat_at = 0;
    self->contact_since = MQ_NEVER;
    if (mq_error_is_read_only(error)) leave_demoted_server(host);
    return;
  }
  if (mq_lease_check(host) && mq_binary_integer(mq_binary_column(results[0], "is_new")))
    lose(host, "the database no longer has the host's lease");
  self->contact_since = fmin(self->contact_since, mq_now());
  extend(host);
  mq_watch_cancel(host, mq_binary_array(mq_binary_column(results[0], "stopping")));
  if (mq_binary_integer(mq_binary_column(results[0], "breaking_version")) > MQ_SCHEMA_VERSION)
    mq_host_fail(host,
                 "the schema has changed in a way that this version cannot use: upgrade moonq");
}

static void beat(mq_host *host) {
  const mq_settings *settings = host->settings;
  mq_parameters parameters = {0};
  mq_add_int8(&parameters, settings->id);
  mq_add_bytes(&parameters, mq_slice_of(settings->name));
  mq_handlers_add_names(host->handlers, mq_add_parameter(&parameters), false);
  mq_add_bytes(&parameters, settings->queues);
  mq_add_int4(&parameters, settings->concurrency);
  mq_add_bytes(&parameters,
               (mq_slice){host->listener.has_verdict ? (char *)&host->listener.hears : NULL, 1});
  mq_add_float8(&parameters, settings->lease);
  host->lease.sent_at = mq_now();
  host->lease.beat_at = host->lease.sent_at + settings->lease / BEATS_PER_LEASE;
  mq_link_call(&host->lease.link, MQ_REQUEST_beat, &parameters, on_beat);
}

static void on_left(mq_host *host, PGresult *const *results, const mq_error *error) {
  (void)results;
  host->lease.has_left = !error;
}

static void leave(mq_host *host) {
  mq_parameters parameters = {0};
  mq_add_int8(&parameters, host->settings->id);
  mq_add_boolean(&parameters, false);
  mq_link_call(&host->lease.link, MQ_REQUEST_leave, &parameters, on_left);
}

void mq_lease_advance(mq_host *host) {
  mq_lease *self = &host->lease;
  if (self->ends > 0) mq_host_wake_at(host, self->ends);
  if (!mq_link_advance(&self->link) || !host->handlers || self->has_left) return;
  bool is_busy = mq_dispatch_load(host).running > 0;
  if (host->is_stopping && mq_host_is_empty(host))
    leave(host);
  else if (mq_host_is_due(host,
                          fmin(self->beat_at, is_busy ? self->sent_at + BUSY_INTERVAL : MQ_NEVER)))
    beat(host);
}
