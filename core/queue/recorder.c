#include "queue/recorder.h"
#include "queue/schema.h"

#include <inttypes.h>

enum { LARGEST_BATCH = 2000, LARGEST_BATCH_BYTES = 8 << 20 };
static const double RETRY_REFUSED = 0.5, PROGRESS_EVERY = 0.1;

/* A write that fails takes far longer than one that works, so a batch is cut into many parts. */
enum { PARTS = 8 };

/* However many outcomes keep failing, only so many are tried again in RETRY_REFUSED. */
enum { MOST_RETRIES = 10 };

/* The seconds that a host's write may wait for a lock, and may take if it has to be quick. The
 * server's clock starts before it has read the outcomes, so a slow link needs time for its bytes.
 */
static const double LOCK_WAIT = 0.2, SUSPECT_LOCK_WAIT = 0.05;
static const double QUICK = 0.25, QUICK_PER_OUTCOME = 0.0002, QUICK_PER_BYTE = 1 / 256e3;

static const char LOCK_TIMEOUT[] = "set local lock_timeout = '200ms'";
static const char PROGRESS[] = "select moonq._progress($1) as written";

/* An outcome that the database will never take, as under a user's constraint, is replaced by a
 * failure that it will. A missing privilege or a broken trigger is waited out instead. */
static void replace(mq_outcome *outcome, const char *what, mq_slice why) {
  outcome->verdict = MQ_ERROR;
  outcome->is_replacement = true;
  mq_buffer_free(&outcome->text);
  mq_buffer_print(&outcome->text, "its %s could not be recorded: %.*s", what, (int)why.length,
                  why.data);
}

void mq_recorder_add(mq_recorder *self, mq_task *task) {
  if (task->output.count > 0) {
    mq_task_move(task, &self->behind_output, NULL);
  } else if (task->outcome.verdict == MQ_COMMITTED) {
    mq_task_move(task, &self->written, NULL);
  } else {
    if (task->output.refusal.data)
      replace(&task->outcome, "output", mq_buffer_slice(&task->output.refusal));
    mq_task_move(task, &self->unsent, NULL);
    mq_gathering_add(&self->gathering, task);
  }
}

static void set_aside(mq_write *write, const mq_error *error) {
  mq_recorder *self = write->recorder;
  mq_task *task = write->tasks.first;
  mq_outcome *outcome = &task->outcome;
  mq_retries *retries = mq_error_is_timeout(error) ? &self->slow : &self->refused;
  bool has_failed_again = write->source == &retries->tasks;
  if (mq_is_refusal(error)) replace(outcome, "outcome", mq_slice_of(error->message));
  mq_task_move(task, &retries->tasks, NULL);

  /* Running out of a quick write's time is no failure yet. */
  if (retries == &self->slow && !has_failed_again) return;
  if (has_failed_again || retries->tasks.count == 1)
    retries->retry_at = mq_now() + RETRY_REFUSED / fmin(retries->tasks.count, MOST_RETRIES);
  const char *sqlstate = *error->sqlstate ? error->sqlstate : "57014"; /* we have cancelled it */
  if (strcmp(outcome->refused_with, sqlstate) != 0) write->refused = task;
  memcpy(outcome->refused_with, sqlstate, sizeof outcome->refused_with);
}

/* What is wrong with one task tends to be wrong with its whole type, so a group has one type. */
static void form_group(mq_recorder *self, mq_tasks *tasks, int room) {
  mq_slice type = tasks->first->row.type;
  self->groups++;
  for (mq_task *task = tasks->first, *next; task && room > 0; task = next) {
    next = task->next;
    if (task->row.type.length != type.length ||
        memcmp(task->row.type.data, type.data, type.length) != 0)
      continue;
    task->outcome.group = self->groups;
    mq_task_move(task, &self->suspects, NULL);
    room--;
  }
}

static void on_failed(mq_write *write, const mq_error *error) {
  mq_recorder *self = write->recorder;
  int count = write->tasks.count;
  bool is_about_outcomes =
      mq_error_is_timeout(error) || (error->code == MQ_ERROR_SQL && !mq_error_is_read_only(error));
  if (count == 1 && is_about_outcomes) {
    set_aside(write, error);
    return;
  }
  if (write->source == &self->unsent && mq_error_is_timeout(error)) self->batch_size = count / 2;
  while (write->tasks.first) form_group(self, &write->tasks, (count + PARTS - 1) / PARTS);
}

/* Whether the successes had watchers or dependants beyond those that the worker knew of. */
static bool were_awaited_unawares(const mq_write *write, const mq_reply *reply) {
  const mq_recorder *self = write->recorder;
  int64_t watched = mq_reply_integer(reply, "watched");
  bool has_dependants = mq_reply_integer(reply, "has_dependants");
  for (const mq_task *task = write->tasks.first; task && (watched > 0 || has_dependants);
       task = task->next) {
    if (!mq_gathering_is_awaited(&self->gathering, task)) continue;
    watched--;
    has_dependants &= !task->row.parent_id.data;
  }
  return watched > 0 || has_dependants;
}

static void on_written(void *context, const mq_reply *reply) {
  mq_write *write = context;
  mq_recorder *self = write->recorder;
  self->writing -= write->tasks.count;
  if (reply->error) {
    on_failed(write, reply->error);
    return;
  }
  mq_slice fenced_done = mq_binary_array(mq_reply_column(reply, "fenced_done"));
  mq_slice fenced = mq_binary_array(mq_reply_column(reply, "fenced"));
  self->has_freed |= mq_reply_integer(reply, "freed_done") || mq_reply_integer(reply, "freed");
  if (were_awaited_unawares(write, reply)) mq_gathering_note_surprise(&self->gathering, mq_now());
  for (mq_task *task; (task = write->tasks.first);) {
    task->outcome.is_fenced = mq_task_is_among(task, fenced_done) || mq_task_is_among(task, fenced);
    mq_task_move(task, &self->written, NULL);
  }
  if (self->batch_size && write->source == &self->unsent)
    self->batch_size = (int)fmin(self->batch_size + 1 + self->batch_size / 4.0, LARGEST_BATCH);
}

/* Successes are the common case, and go as arrays, which the server reads faster than JSON. */
static void add_successes(const mq_tasks *tasks, mq_request *request) {
  mq_add_statement(request,
                   "select fenced as fenced_done, freed as freed_done, watched, has_dependants"
                   " from moonq._complete($1, $2, $3, $4)");
  mq_buffer *ids = mq_array_begin(mq_add_parameter(request), MQ_UUID);
  mq_buffer *tokens = mq_array_begin(mq_add_parameter(request), MQ_INT8);
  mq_buffer *results = mq_array_begin(mq_add_parameter(request), MQ_JSONB);
  mq_buffer *user_messages = mq_array_begin(mq_add_parameter(request), MQ_TEXT);
  for (const mq_task *task = tasks->first; task; task = task->next) {
    if (task->outcome.verdict != MQ_DONE) continue;
    mq_array_add(ids, (mq_slice){task->row.id, MQ_UUID_SIZE});
    mq_array_add_integer(tokens, task->token);
    mq_array_add(results, mq_buffer_slice(&task->outcome.text));
    mq_array_add(user_messages, mq_buffer_slice(&task->outcome.user_message));
  }
}

/* Adds an item to a JSON array. The first also opens the array, which the caller closes. */
static void add_item(mq_buffer *json, const mq_task *task, bool with_verdict) {
  char id[MQ_UUID_TEXT_SIZE];
  mq_buffer_print(json, "%c{\"id\":\"%s\",\"token\":%" PRId64, json->length > 1 ? ',' : '[',
                  mq_uuid_text(id, task->row.id), task->token);
  mq_outcome_encode(&task->outcome, with_verdict, json);
  mq_buffer_add_text(json, "}");
}

static void add_other_outcomes(const mq_tasks *tasks, mq_request *request) {
  mq_add_statement(request, "select * from moonq._settle($1)");
  mq_buffer *json = mq_add_jsonb(request);
  for (const mq_task *task = tasks->first; task; task = task->next)
    if (task->outcome.verdict != MQ_DONE) add_item(json, task, true);
  mq_buffer_add_text(json, "]");
}

static void add_time_limits(const mq_write *write, size_t bytes, mq_request *request) {
  const mq_recorder *self = write->recorder;
  if (write->source == &self->slow.tasks) {
    mq_add_statement(request, LOCK_TIMEOUT);
    return;
  }
  mq_add_statement(request, "select moonq._be_quick($1, $2)");
  mq_add_float8(request, write->source == &self->unsent ? LOCK_WAIT : SUSPECT_LOCK_WAIT);
  mq_add_float8(request,
                QUICK + write->tasks.count * QUICK_PER_OUTCOME + (double)bytes * QUICK_PER_BYTE);
}

static void write_batch(mq_write *write, mq_tasks *source, int most, mq_request *request) {
  mq_recorder *self = write->recorder;
  mq_tasks *tasks = &write->tasks;
  int successes = 0;
  size_t bytes = 0;
  while (source->first && tasks->count < most && bytes < LARGEST_BATCH_BYTES) {
    successes += source->first->outcome.verdict == MQ_DONE;
    bytes += source->first->bytes - source->first->row.record.length;
    mq_task_move(source->first, tasks, NULL);
  }
  write->source = source;
  self->writing += tasks->count;
  self->was_retrying = source != &self->unsent;
  request->callback = (mq_callback){on_written, write};
  if (self->worker->is_host) add_time_limits(write, bytes, request);
  if (successes > 0) add_successes(tasks, request);
  if (successes < tasks->count) add_other_outcomes(tasks, request);
}

static int size_of_first_group(const mq_tasks *suspects) {
  int size = 0;
  for (const mq_task *task = suspects->first;
       task && task->outcome.group == suspects->first->outcome.group; task = task->next)
    size++;
  return size;
}

static bool is_retry_due(const mq_retries *retries, mq_alarm *alarm) {
  return retries->tasks.first && mq_is_due(alarm, retries->retry_at);
}

/* Returns whether it has added one. */
static bool retry(mq_write *write, bool may_be_slow, mq_alarm *alarm, mq_request *request) {
  mq_recorder *self = write->recorder;
  if (is_retry_due(&self->refused, alarm))
    write_batch(write, &self->refused.tasks, 1, request);
  else if (self->suspects.first)
    write_batch(write, &self->suspects, size_of_first_group(&self->suspects), request);
  else if (may_be_slow && is_retry_due(&self->slow, alarm))
    write_batch(write, &self->slow.tasks, 1, request);
  return write->tasks.first != NULL;
}

static bool has_gathered(mq_recorder *self, mq_alarm *alarm) {
  return self->unsent.count >= LARGEST_BATCH / 2 || self->unsent.bytes >= LARGEST_BATCH_BYTES / 8 ||
         mq_is_due(alarm, mq_gathering_write_at(&self->gathering, &self->unsent, alarm->now));
}

void mq_recorder_write(mq_recorder *self, mq_write *write, mq_write_options options,
                       mq_alarm *alarm, mq_request *request) {
  write->recorder = self;
  bool has_new = self->unsent.first && (!options.may_gather || has_gathered(self, alarm));
  bool is_turn_of_new = has_new && self->was_retrying;
  if (!is_turn_of_new && retry(write, options.may_be_slow, alarm, request)) return;
  if (!has_new) return;
  write_batch(write, &self->unsent, self->batch_size ? self->batch_size : LARGEST_BATCH, request);
  mq_gathering_note_write(&self->gathering, write->tasks.count, !self->unsent.first, alarm->now);
}

/* The database skips a locked row and doesn't say which, so then everything is sent again. */
static void on_progress(void *recorder, const mq_reply *reply) {
  mq_recorder *self = recorder;
  self->resends_progress = reply->error || mq_reply_integer(reply, "written") < self->reports;
  self->has_progress |= self->resends_progress;
  self->progress_at = mq_now() + (reply->error ? RETRY_REFUSED : PROGRESS_EVERY);
}

bool mq_recorder_write_progress(mq_recorder *self, mq_alarm *alarm, mq_request *request) {
  if (!self->has_progress || !mq_is_due(alarm, self->progress_at)) return false;
  mq_buffer *json = NULL;
  self->has_progress = false;
  self->reports = 0;
  for (mq_task *task = LIST_FIRST(&self->worker->tasks); task; task = LIST_NEXT(task, of_worker)) {
    mq_outcome *outcome = &task->outcome;
    bool has_any = !isnan(outcome->progress) || outcome->user_message.data;
    bool is_due = outcome->has_progress || (self->resends_progress && has_any);
    if (!is_due || outcome->verdict != MQ_NO_VERDICT) continue;
    if (!json) {
      request->callback = (mq_callback){on_progress, self};
      mq_add_statement(request, LOCK_TIMEOUT);
      mq_add_statement(request, PROGRESS);
      json = mq_add_jsonb(request);
    }
    add_item(json, task, false);
    outcome->has_progress = false;
    self->reports++;
  }
  if (json) mq_buffer_add_text(json, "]");
  return json != NULL;
}

void mq_add_progress(const mq_task *task, mq_request *request) {
  mq_add_statement(request, PROGRESS);
  mq_buffer *json = mq_add_jsonb(request);
  add_item(json, task, false);
  mq_buffer_add_text(json, "]");
}
