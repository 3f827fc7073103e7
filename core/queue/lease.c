#include "queue/lease.h"
#include "queue/schema.h"

/* While tasks run, renewals are frequent enough to stop a cancelled one soon without NOTIFY. */
static const double RENEWALS_PER_LEASE = 5, BUSY_INTERVAL = 0.5;

static void lose(mq_lease *self, const char *why) {
  self->ends = 0;
  self->term++;
  self->lost_because = why;
}

bool mq_lease_check(mq_lease *self) {
  if (self->ends > 0 && mq_now() >= self->ends)
    lose(self, "the host could not renew its lease in time");
  return self->ends > 0;
}

/* The lease is counted from when the renewal was sent, which is before the database saw it. */
static void extend(mq_lease *self) {
  double ends = self->sent_at + self->worker->lease - self->margin;
  if (ends <= mq_now()) return;
  if (self->ends == 0) {
    self->contact_since = mq_now();
    self->was_gained = true;
  }
  self->ends = ends;
}

static void note_tasks_to_stop(mq_lease *self, mq_slice array) {
  mq_slice ids = mq_binary_array(array);
  mq_buffer_add(&self->worker->to_stop, ids.data, ids.length);
}

static void on_renewed(void *lease, const mq_reply *reply) {
  mq_lease *self = lease;
  if (reply->error) {
    self->renew_at = 0;
    self->contact_since = MQ_NEVER;
    if (mq_error_is_read_only(reply->error)) self->demoted_at = mq_now();
    return;
  }
  if (mq_lease_check(self) && mq_reply_integer(reply, "is_new"))
    lose(self, "the database no longer has the host's lease");
  self->contact_since = fmin(self->contact_since, mq_now());
  extend(self);
  note_tasks_to_stop(self, mq_reply_column(reply, "stopping"));
  self->is_outdated = mq_reply_integer(reply, "breaking_version") > MQ_SCHEMA_VERSION;
}

void mq_lease_renew(mq_lease *self, mq_alarm *alarm, bool is_busy, const bool *hears,
                    mq_request *request) {
  const mq_worker *worker = self->worker;
  if (!mq_is_due(alarm, fmin(self->renew_at, is_busy ? self->sent_at + BUSY_INTERVAL : MQ_NEVER)))
    return;
  self->sent_at = mq_now();
  self->renew_at = self->sent_at + worker->lease / RENEWALS_PER_LEASE;
  request->callback = (mq_callback){on_renewed, self};
  mq_add_statement(request, "select * from moonq._beat($1, $2, true, $3, $4, $5, $6, $7, $8)");
  mq_add_int8(request, worker->id);
  mq_add_bytes(request, mq_slice_of(worker->name));
  mq_add_bytes(request, mq_buffer_slice(&worker->types));
  mq_add_bytes(request, mq_buffer_slice(&worker->queues));
  mq_add_int4(request, worker->concurrency);
  mq_add_bytes(request, (mq_slice){(const char *)hears, 1});
  mq_add_float8(request, worker->lease);
  mq_add_int8(request, worker->void_token);
}

static void add_leave(mq_request *request, int64_t id, bool has_no_tasks) {
  mq_add_statement(request, "select moonq._leave($1, $2)");
  mq_add_int8(request, id);
  mq_add_boolean(request, has_no_tasks);
}

static void on_left(void *lease, const mq_reply *reply) {
  ((mq_lease *)lease)->has_left = !reply->error;
}

void mq_lease_leave(mq_lease *self, mq_request *request) {
  request->callback = (mq_callback){on_left, self};
  add_leave(request, self->worker->id, false);
  mq_add_statement(request, "select moonq._withdraw($1)");
  mq_add_int8(request, self->worker->id);
}

static void on_audited(void *lease, const mq_reply *reply) {
  mq_lease *self = lease;
  if (reply->error) return;
  self->audited_at = self->audit_sent_at;
  self->was_audited = true;
  self->forgotten = mq_reply_integer(reply, "forgotten");
  note_tasks_to_stop(self, mq_reply_column(reply, "strays"));
}

void mq_lease_audit(mq_lease *self, mq_request *request) {
  self->audit_sent_at = mq_now();
  request->callback = (mq_callback){on_audited, self};
  mq_add_statement(request, "select * from moonq._audit($1, $2, $3)");
  mq_add_int8(request, self->worker->id);
  mq_buffer *ids = mq_array_begin(mq_add_parameter(request), MQ_UUID);
  mq_buffer *tokens = mq_array_begin(mq_add_parameter(request), MQ_INT8);
  for (mq_task *task = LIST_FIRST(&self->worker->tasks); task; task = LIST_NEXT(task, of_worker)) {
    mq_array_add(ids, (mq_slice){task->row.id, MQ_UUID_SIZE});
    mq_array_add_integer(tokens, task->token);
  }
}

void mq_lease_renew_own(const mq_task *task, mq_request *request) {
  mq_add_statement(request, "select moonq._renew($1, $2)");
  mq_add_bytes(request, (mq_slice){task->row.id, MQ_UUID_SIZE});
  mq_add_int8(request, task->token);
}

void mq_lease_leave_own(const mq_task *task, mq_request *request) {
  add_leave(request, task->token, true);
}
