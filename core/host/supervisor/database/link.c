#include "host/supervisor/database/link.h"
#include "queue/schema.h"

#include <stdlib.h>

static const double FIRST_PAUSE = 0.02, CALM = 0.5, CONNECT_TIMEOUT = 20;

static void free_handle(uv_handle_t *handle) {
  free(handle);
}

static void on_ready(uv_poll_t *poll, int status, int events);

/* libuv must not be watching a descriptor when libpq closes it, so each step starts with this. */
static void unwatch(mq_link *self) {
  if (self->poll) uv_poll_stop(self->poll);
}

static void watch(mq_link *self) {
  mq_wait wait = mq_connection_wait(&self->connection);
  if (self->poll && self->polled != wait.descriptor) {
    uv_close((uv_handle_t *)self->poll, free_handle);
    self->poll = NULL;
  }
  if (wait.descriptor < 0) return;
  if (!self->poll) {
    self->poll = mq_allocate(sizeof *self->poll);
    if (uv_poll_init(self->loop, self->poll, wait.descriptor) != 0) abort();
    self->poll->data = self;
    self->polled = wait.descriptor;
  }
  uv_poll_start(self->poll, UV_READABLE | (wait.to_write ? UV_WRITABLE : 0), on_ready);
}

/* Logs a failure, once for each run of them, and pauses the link for longer each time. */
static void back_off(mq_link *self, const char *why) {
  if (self->failures++ == 0 && !self->may_fail) {
    mq_log_begin(self->log, MQ_WARN, "database_trouble");
    mq_log_text(self->log, "connection", mq_slice_of(self->name));
    mq_log_end(self->log, mq_slice_of(why));
  }
  uint8_t jitter = 0;
  uv_random(NULL, NULL, &jitter, sizeof jitter, 0, NULL);
  double pause = fmin(FIRST_PAUSE * exp2(fmin(self->failures - 1, 20)), self->longest_pause);
  self->resume_at = mq_now() + pause * (0.5 + jitter / 512.0);
  self->recovered_at = self->resume_at + CALM;
  self->has_succeeded = false;
}

/* One success is not enough: a claim that keeps failing is voided each time, which works. */
static void note_recovery(mq_link *self) {
  if (!self->failures || !self->has_succeeded || !mq_is_due(self->alarm, self->recovered_at))
    return;
  self->failures = 0;
  mq_log_begin(self->log, MQ_INFO, "database_ok");
  mq_log_text(self->log, "connection", mq_slice_of(self->name));
  mq_log_end(self->log, (mq_slice){0});
}

static void finish(mq_link *self, bool was_dialling) {
  mq_connection *connection = &self->connection;
  bool has_failed = false;
  if (self->awaits_reply) {
    self->awaits_reply = false;
    mq_schema_explain(&connection->error);
    mq_error_hide_values(&connection->error);
    mq_error_code code = connection->error.code;
    self->has_succeeded |= !code;
    has_failed = code && !(self->leaves_errors && code == MQ_ERROR_SQL);
    mq_callback_run(self->callback, connection);
  }
  /* An idle timeout may cross a request, which then fails without having run. */
  if ((has_failed || !connection->pg) && !mq_error_is_idle_timeout(&connection->error))
    back_off(self, connection->error.message);
  else if (was_dialling)
    self->opened_at = mq_now();
  if (has_failed && self->wakeups) mq_link_close(self); /* see mq_wakeups_advance */
}

static void step(mq_link *self) {
  bool was_dialling = self->connection.dial != NULL;
  unwatch(self);
  bool is_finished = mq_connection_step(&self->connection);
  watch(self);
  if (is_finished) finish(self, was_dialling);
  mq_wakeups_read(self->wakeups, self->connection.pg);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  step(poll->data);
}

bool mq_link_advance(mq_link *self, double demoted_at) {
  mq_connection *connection = &self->connection;
  note_recovery(self);
  if (connection->busy && mq_is_due(self->alarm, connection->deadline)) {
    step(self);
    mq_alarm_set(self->alarm, 0);
  }
  if (connection->busy || !mq_is_due(self->alarm, self->resume_at)) return false;
  if (connection->pg && self->opened_at > demoted_at) return true;
  mq_link_close(self);
  mq_connection_open(connection, self->conninfo, true,
                     mq_now() + fmax(self->timeout, CONNECT_TIMEOUT));
  step(self);
  mq_alarm_set(self->alarm, 0);
  return false;
}

bool mq_link_is_up(const mq_link *self) {
  return self->connection.pg && self->resume_at <= self->alarm->now;
}

void mq_link_send(mq_link *self, mq_request *request) {
  if (!request->count) return;
  self->awaits_reply = true;
  self->sent_at = mq_now();
  self->callback = request->callback;
  unwatch(self);
  mq_request_send(request, &self->connection, mq_now() + self->timeout);
  mq_request_free(request);
  step(self);
  bool has_heard = self->wakeups && (self->wakeups->has_news || self->wakeups->has_work);
  mq_alarm_set(self->alarm, self->awaits_reply && !has_heard ? self->connection.deadline : 0);
}

void mq_link_close(mq_link *self) {
  unwatch(self);
  self->awaits_reply = false;
  mq_connection_close(&self->connection);
  watch(self);
}
