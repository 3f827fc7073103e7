#include "queue/claim.h"

static const double ASK_AGAIN = 0.02;

/* After an urgent task, the next is expected for this many seconds and this many claims' time. */
static const double URGENT_TIME = 0.05, URGENT_CLAIMS = 10;

/* After a timeout has halved the claims, each that succeeds lets the next be this much larger. */
static const double REGROWTH = 1.05;

void mq_claimer_wake(mq_claimer *self) {
  self->wake_at = 0;
  self->is_exhausted = false;
}

void mq_claimer_note_freed(mq_claimer *self, const mq_task *task) {
  if (self->has_more && task->row.priority > self->lowest_priority)
    self->urgent_until = mq_now() + URGENT_TIME + URGENT_CLAIMS * self->claim_time;
}

/* Without its cursor, the claim after one that timed out would have to read past everything again,
 * and would time out too. A cursor is only a hint, and the server checks it. */
void mq_claimer_rewind(mq_claimer *self) {
  if (!self->has_timed_out) mq_cursors_free(&self->cursors);
  self->has_more = self->needs_slot = false;
  mq_claimer_wake(self);
}

static void read_tasks(mq_claimer *self, mq_slice records) {
  mq_worker *worker = self->worker;
  for (mq_task_row row; mq_task_row_read(&records, &row);) {
    mq_task *task = mq_task_new(&row, self->token, worker->out_of_memory);
    if (!task) break;
    task->number = self->count++;
    LIST_INSERT_HEAD(&worker->tasks, task, of_worker);
    mq_task_move(task, &self->claimed, NULL);
    if (row.priority < self->lowest_priority) self->lowest_priority = row.priority;
  }
  if (self->claimed.count) self->task_bytes = (double)self->claimed.bytes / self->claimed.count;
}

/* A moonq._reply, but for its cursor and tasks. */
typedef struct {
  bool is_read;
  bool has_more;
  double next_due_in;
} answer;

/* After any error the claim stays lost: even the server's own may have come after the commit. */
static answer read_reply(mq_claimer *self, const mq_reply *reply) {
  self->has_timed_out = reply->error && mq_error_is_timeout(reply->error);
  if (reply->error) {
    self->was_fenced = reply->error->code == MQ_ERROR_FENCED;
    if (self->has_timed_out) self->most = fmax(self->wanted / 2.0, 1);
    mq_claimer_rewind(self);
    return (answer){.is_read = false};
  }
  self->most = fmin(self->most * REGROWTH, INT32_MAX);
  mq_slice fields = mq_reply_column(reply, "reply");
  mq_slice_take(&fields, 4); /* their number */
  mq_buffer_set(&self->cursors.recent[0].value, mq_binary_field(&fields));
  read_tasks(self, mq_binary_field(&fields));
  if (!self->worker->out_of_memory || !*self->worker->out_of_memory) self->lost_token = 0;
  bool has_more = mq_binary_integer(mq_binary_field(&fields));
  return (answer){true, has_more, mq_binary_float(mq_binary_field(&fields), MQ_NEVER)};
}

static void on_topped_up(void *claimer, const mq_reply *reply) {
  mq_claimer *self = claimer;
  self->has_topped_up = true;
  self->top_up_has_more = read_reply(self, reply).has_more;
}

static void on_claimed(void *claimer, const mq_reply *reply) {
  mq_claimer *self = claimer;
  if (!self->has_more) self->lowest_priority = INT32_MAX;
  answer got = read_reply(self, reply);
  if (!got.is_read) return;
  self->has_more = got.has_more;
  const mq_task *last = self->claimed.last;
  self->needs_slot = self->has_more && (last ? last->row.no_prefetch : !self->had_slot);
  self->is_exhausted = !self->has_more;
  self->claimed_at = mq_now();
  self->claim_time = self->claimed_at - self->asked_at;
  self->wake_at = fmin(self->wake_at, self->claimed_at + got.next_due_in);
}

void mq_claimer_claim(mq_claimer *self, const mq_claim *claim, mq_request *request) {
  const mq_worker *worker = self->worker;
  self->lost_token = ++self->token;
  self->wanted = self->most > 0 ? (int)fmin(claim->wanted, self->most) : claim->wanted;
  bool is_top_up = claim->top_up_type.data != NULL;
  if (!is_top_up) {
    self->asked_at = mq_now();
    self->had_slot = claim->slots > 0;
    self->wake_at = MQ_NEVER;
  }
  request->callback = (mq_callback){is_top_up ? on_topped_up : on_claimed, self};
  mq_add_statement(request,
                   "call moonq._claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, null)");
  mq_add_int8(request, mq_worker_lease_id(worker, self->token));
  mq_add_int8(request, self->token);
  mq_buffer *types = mq_add_parameter(request);
  if (is_top_up) {
    mq_array_add(mq_array_begin(types, MQ_TEXT), claim->top_up_type);
    mq_array_add_integer(mq_array_begin(mq_add_parameter(request), MQ_INT4),
                         claim->top_up_attempts);
  } else {
    mq_buffer_set(types, mq_buffer_slice(&worker->types));
    mq_add_bytes(request, mq_buffer_slice(&worker->attempts));
  }
  mq_buffer_set(mq_array_begin(mq_add_parameter(request), MQ_TEXT),
                mq_buffer_slice(&claim->prefetch_types));
  mq_add_bytes(request, mq_buffer_slice(&worker->queues));
  mq_add_int4(request, (int)fmin(claim->slots, self->wanted));
  mq_add_int4(request, self->wanted);
  mq_add_bytes(request, mq_slice_of(worker->is_host ? NULL : worker->name));
  if (worker->is_host)
    mq_add_parameter(request);
  else
    mq_add_float8(request, worker->lease);
  mq_cursors_choose(&self->cursors, mq_buffer_slice(types), mq_buffer_slice(&worker->queues),
                    worker->out_of_memory);
  mq_add_bytes(request, mq_buffer_slice(&self->cursors.recent[0].value));
}

void mq_claimer_search(mq_claimer *self, int count, mq_request *request) {
  if (!self->claimed.first && !self->is_exhausted)
    mq_claimer_claim(self, &(mq_claim){.slots = count, .wanted = count}, request);
}

static void on_started(void *claimer, const mq_reply *reply) {
  if (!reply->error) read_tasks(claimer, mq_reply_column(reply, "records"));
}

void mq_claimer_start(mq_claimer *self, mq_slice id, mq_request *request) {
  request->callback = (mq_callback){on_started, self};
  mq_add_statement(request, "select moonq._start_now($1::text::uuid, $2, $3, $4) as records");
  mq_add_bytes(request, id);
  mq_add_int8(request, ++self->token);
  mq_add_bytes(request, mq_slice_of(self->worker->name));
  mq_add_float8(request, self->worker->lease);
}

/* A task that somebody has locked is not given back. A host must ask again, because its lease goes
 * on, or is made anew; a claim's own lease lapses, and the task is rescued then. */
static void on_voided(void *claimer, const mq_reply *reply) {
  mq_claimer *self = claimer;
  if (reply->error) return;
  if (mq_reply_integer(reply, "finished") || !self->worker->is_host)
    self->lost_token = 0;
  else
    self->void_at = mq_now() + ASK_AGAIN;
}

bool mq_claimer_void(mq_claimer *self, mq_alarm *alarm, mq_request *request) {
  if (self->lost_token && mq_is_due(alarm, self->void_at)) {
    self->worker->void_token = self->lost_token;
    request->callback = (mq_callback){on_voided, self};
    mq_add_statement(request, "select moonq._refund($1, $2) as finished");
    mq_add_int8(request, mq_worker_lease_id(self->worker, self->lost_token));
    mq_add_int8(request, self->lost_token);
  }
  return self->lost_token != 0;
}

static void on_drain_checked(void *claimer, const mq_reply *reply) {
  mq_claimer *self = claimer;
  self->is_drained = !reply->error && mq_reply_integer(reply, "drained");
  self->wake_at = fmin(self->wake_at, mq_now() + ASK_AGAIN);
}

void mq_claimer_check_drained(mq_claimer *self, mq_request *request) {
  self->is_exhausted = false;
  request->callback = (mq_callback){on_drain_checked, self};
  mq_add_statement(request, "select moonq._is_drained($1, $2) as drained");
  mq_add_bytes(request, mq_buffer_slice(&self->worker->types));
  mq_add_bytes(request, mq_buffer_slice(&self->worker->queues));
}
