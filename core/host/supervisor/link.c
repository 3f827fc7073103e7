#include "host/supervisor/host.h"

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
    if (uv_poll_init(&self->host->loop, self->poll, wait.descriptor) != 0) abort();
    self->poll->data = self;
    self->polled = wait.descriptor;
  }
  uv_poll_start(self->poll, UV_READABLE | (wait.to_write ? UV_WRITABLE : 0), on_ready);
}

bool mq_is_refusal(const mq_error *error) {
  static const char passing[] = "08 25 40 53 55 57 58"; /* classes of SQLSTATE */
  return error->code == MQ_ERROR_SQL &&
         !strstr(passing, (char[]){error->sqlstate[0], error->sqlstate[1], '\0'});
}

/* Logs a failure, once for each run of them, and pauses the link for longer each time. */
static void back_off(mq_link *self, const char *why) {
  if (self->failures++ == 0) {
    mq_log_begin(&self->host->log, MQ_WARN, "database_trouble");
    mq_log_text(&self->host->log, "connection", mq_slice_of(self->name));
    mq_log_end(&self->host->log, mq_slice_of(why));
  }
  uint8_t jitter = 0;
  uv_random(NULL, NULL, &jitter, sizeof jitter, 0, NULL);
  double pause = fmin(FIRST_PAUSE * exp2(fmin(self->failures - 1, 20)), self->longest_pause);
  self->resume_at = mq_now() + pause * (0.5 + jitter / 512.0);
  self->well_at = self->resume_at + CALM;
  self->has_succeeded = false;
}

/* One success is not enough: a claim that keeps failing is followed by a refund that works. */
static void note_recovery(mq_link *self) {
  if (!self->failures || !self->has_succeeded || !mq_host_is_due(self->host, self->well_at)) return;
  self->failures = 0;
  mq_log_begin(&self->host->log, MQ_INFO, "database_ok");
  mq_log_text(&self->host->log, "connection", mq_slice_of(self->name));
  mq_log_end(&self->host->log, (mq_slice){0});
}

static void deliver_notifications(mq_link *self) {
  for (PGnotify *next; (next = PQnotifies(self->connection.pg)); PQfreemem(next))
    if (self->on_notification) self->on_notification(self->host, next->relname);
}

static void step(mq_link *self) {
  mq_connection *connection = &self->connection;
  mq_on_reply *on_reply = self->on_reply;
  bool was_dialling = connection->dial != NULL;
  unwatch(self);
  bool is_finished = mq_connection_step(connection);
  watch(self);
  if (is_finished && on_reply) {
    mq_error *error = connection->error.code ? &connection->error : NULL;
    self->on_reply = NULL;
    if (error) mq_request_explain(error);
    self->has_succeeded |= !error;
    on_reply(self->host, connection->results + self->first_result, error);
    mq_connection_clear(connection);
  }
  bool has_failed = on_reply && connection->error.code &&
                    !(self->judges_errors && connection->error.code == MQ_ERROR_SQL);
  if (is_finished && (!connection->pg || has_failed)) {
    if (connection->error.code == MQ_ERROR_INVALID)
      mq_host_fail(self->host, connection->error.message);
    back_off(self, connection->error.message);
    mq_host_wake_at(self->host, 0);
  } else if (is_finished && was_dialling) {
    self->opened_at = mq_now();
  }
  deliver_notifications(self);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  step(poll->data);
}

bool mq_link_advance(mq_link *self) {
  mq_connection *connection = &self->connection;
  note_recovery(self);
  if (connection->busy && mq_host_is_due(self->host, connection->deadline)) {
    step(self);
    mq_host_wake_at(self->host, 0);
  }
  if (connection->busy || !mq_host_is_due(self->host, self->resume_at)) return false;
  if (connection->pg && self->opened_at > self->host->lease.demoted_at) return true;
  mq_link_close(self);
  mq_connection_open(connection, self->conninfo, true,
                     mq_now() + fmax(self->timeout, CONNECT_TIMEOUT));
  step(self);
  mq_host_wake_at(self->host, 0);
  return false;
}

static void transmit(mq_link *self, const mq_statement *statements, int count, bool commits,
                     mq_on_reply *on_reply) {
  double deadline = mq_now() + self->timeout;
  self->on_reply = on_reply;
  self->first_result = 0;
  unwatch(self);
  if (commits)
    mq_connection_send(&self->connection, statements, count, deadline);
  else
    self->first_result = mq_request_send(&self->connection, statements, count, deadline);
  step(self);
  mq_host_wake_at(self->host, self->on_reply ? deadline : 0);
}

void mq_link_send(mq_link *self, const mq_statement *statements, int count, mq_on_reply *on_reply) {
  transmit(self, statements, count, false, on_reply);
}

void mq_link_call(mq_link *self, mq_request_id request, mq_parameters *parameters,
                  mq_on_reply *on_reply) {
  mq_statement statement = mq_parameters_bind(parameters, mq_requests[request].sql);
  transmit(self, &statement, 1, mq_requests[request].flags & MQ_COMMITS, on_reply);
  mq_parameters_free(parameters);
}

void mq_link_close(mq_link *self) {
  unwatch(self);
  self->on_reply = NULL;
  mq_connection_close(&self->connection);
  watch(self);
}
