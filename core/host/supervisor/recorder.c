#include "host/supervisor/host.h"

enum { LARGEST_BATCH = 2000, LARGEST_BATCH_BYTES = 8 << 20, LONGEST_LOGGED_MESSAGE = 1024 };
static const double RETRY_REFUSED = 0.5, PROGRESS_EVERY = 0.1, SWEEP_EVERY = 1, PRUNE_EVERY = 5;

/* A commit costs as much as a hundred outcomes. So while claimed tasks are waiting for a slot, a
 * batch of plain successes gets about as long to fill as those wait. */
static const double LINGER = 0.05;

/* A row that somebody keeps locked must not hold up the rest of its batch. */
static const mq_statement LOCK_TIMEOUT = {.sql = "set local lock_timeout = '200ms'"};

void mq_log_job(mq_log *log, mq_level level, const char *event, const mq_job *job) {
  char id[MQ_UUID_TEXT_SIZE];
  mq_log_begin(log, level, event);
  mq_log_text(log, "type", job->task.type);
  mq_log_text(log, "id", (mq_slice){mq_uuid_text(id, job->task.id), sizeof id - 1});
  mq_log_integer(log, "attempt", (uint64_t)job->task.attempt);
}

static const char *event_of(const mq_job *job) {
  mq_verdict verdict = job->outcome.verdict;
  bool is_last = job->task.attempt >= job->task.max_attempts && verdict != MQ_COLLATERAL;
  if (mq_is_failure(verdict)) return is_last || verdict == MQ_FAIL ? "failed" : "retrying";
  if (verdict == MQ_AWAIT || verdict == MQ_SIGNAL) return "waiting";
  return verdict == MQ_SNOOZE ? "snoozed" : verdict == MQ_RELEASE ? "released" : "done";
}

static void log_outcome(mq_log *log, const mq_job *job, bool is_fenced) {
  const mq_outcome *outcome = &job->outcome;
  bool is_failure = mq_is_failure(outcome->verdict);
  mq_slice message = is_failure ? mq_buffer_slice(&outcome->text) : (mq_slice){0};
  if (message.length > LONGEST_LOGGED_MESSAGE) message.length = LONGEST_LOGGED_MESSAGE;
  if (is_fenced)
    message = mq_slice_of("it was cancelled or taken over, so this attempt changed nothing");
  mq_log_job(log, is_failure || is_fenced ? MQ_WARN : MQ_INFO,
             is_fenced ? "discarded" : event_of(job), job);
  if (is_failure) {
    mq_verdict kind = outcome->verdict == MQ_FAIL         ? MQ_ERROR
                      : outcome->verdict == MQ_COLLATERAL ? MQ_CRASH
                                                          : outcome->verdict;
    mq_log_text(log, "kind", mq_slice_of(mq_verdict_names[kind]));
  }
  if (!isnan(job->took)) mq_log_seconds(log, "took", job->took);
  mq_log_end(log, message);
}

static void forget(mq_host *host, mq_job *job, bool is_fenced) {
  if (job->outcome.verdict != MQ_UNSTARTED) log_outcome(&host->log, job, is_fenced);
  mq_job_free(job);
}

static void keep(mq_recorder *self, mq_job *job) {
  if (!self->outcomes.first) self->write_at = mq_now() + LINGER;
  mq_jobs_append(&self->outcomes, job);
  if (job->outcome.verdict != MQ_DONE || job->task.careful ||
      self->outcomes.count >= LARGEST_BATCH / 2 || self->outcomes.bytes >= LARGEST_BATCH_BYTES / 8)
    self->write_at = 0;
}

void mq_record(mq_host *host, mq_job *job, mq_verdict verdict) {
  job->outcome.verdict = verdict;
  job->type = NULL;
  job->bytes += job->outcome.text.length + job->outcome.log.length;
  if (host->health.daemon) host->health.attempts[verdict]++;
  if (verdict != MQ_SNOOZE && (verdict < MQ_ERROR || verdict > MQ_CRASH)) job->outcome.delay = NAN;
  if (verdict == MQ_COMMITTED)
    forget(host, job, false);
  else
    keep(&host->recorder, job);
  mq_host_wake_at(host, host->is_advancing ? 0 : MQ_NEVER);
}

int mq_recorder_unwritten(const mq_recorder *self) {
  return self->outcomes.count + self->writing.count + self->refused.count;
}

/* What the database will never take, as under a user's constraint, becomes a failure that it will.
 * A missing privilege or a broken trigger (class 42) is waited out instead. */
static void simplify(mq_job *job, const mq_error *error) {
  mq_outcome_free(&job->outcome);
  mq_buffer_print(&job->outcome.text, "its outcome could not be recorded: %s", error->message);
  job->outcome.verdict = MQ_ERROR;
  job->outcome.delay = job->outcome.progress = NAN;
}

/* A failed batch is halved until the outcome that is at fault stands alone. */
static void take_back(mq_host *host, const mq_error *error) {
  mq_recorder *self = &host->recorder;
  bool is_about_rows = error->code == MQ_ERROR_SQL && self->link.connection.pg;
  if (is_about_rows && self->writing.count == 1) {
    mq_job *job = mq_jobs_remove(&self->writing, self->writing.first);
    if (mq_is_refusal(error) && strncmp(error->sqlstate, "42", 2) != 0) simplify(job, error);
    mq_log_job(&host->log, MQ_WARN, "unrecorded", job);
    mq_log_end(&host->log, mq_slice_of(error->message));
    if (self->is_retrying || !self->refused.first) self->retry_at = mq_now() + RETRY_REFUSED;
    mq_jobs_append(&self->refused, job);
    return;
  }
  self->batch_size = (self->writing.count + 1) / 2;
  self->write_at = 0;
  while (self->outcomes.first)
    mq_jobs_append(&self->writing, mq_jobs_remove(&self->outcomes, self->outcomes.first));
  self->outcomes = self->writing;
  self->writing = (mq_jobs){0};
}

static void on_written(mq_host *host, PGresult *const *results, const mq_error *error) {
  mq_recorder *self = &host->recorder;
  if (error) {
    take_back(host, error);
    return;
  }
  mq_slice fenced[2];
  bool has_freed = false;
  for (int i = 0; i < 2; i++) {
    fenced[i] = mq_binary_array(mq_binary_column(results[1 + i], "fenced"));
    has_freed |= mq_binary_integer(mq_binary_column(results[1 + i], "freed")) != 0;
  }
  while (self->writing.first) {
    mq_job *job = mq_jobs_remove(&self->writing, self->writing.first);
    if (has_freed) mq_claimer_freed(host, &job->task);
    forget(host, job, mq_job_is_among(job, fenced[0]) || mq_job_is_among(job, fenced[1]));
  }
  if (has_freed) mq_claimer_wake(host);
  self->batch_size = (int)fmin(self->batch_size + 1 + self->batch_size / 2.0, LARGEST_BATCH);
}

static void write_batch(mq_recorder *self, mq_jobs *source, int most) {
  mq_parameters complete = {0};
  mq_parameters settle = {0};
  self->is_retrying = source == &self->refused;
  for (size_t bytes = 0;
       source->first && self->writing.count < most && bytes < LARGEST_BATCH_BYTES;) {
    mq_job *job = mq_jobs_remove(source, source->first);
    mq_jobs_append(&self->writing, job);
    if (job->outcome.verdict == MQ_DONE)
      mq_add_completion(&complete, &job->outcome);
    else
      mq_add_settlement(&settle, &job->outcome);
    bytes += job->outcome.text.length + job->outcome.log.length + job->outcome.traceback.length;
  }
  mq_statement statements[3] = {LOCK_TIMEOUT};
  int count = 1;
  if (complete.count)
    statements[count++] = mq_parameters_bind(&complete, mq_requests[MQ_REQUEST_complete].sql);
  if (settle.count)
    statements[count++] = mq_parameters_bind(&settle, mq_requests[MQ_REQUEST_settle].sql);
  mq_link_send(&self->link, statements, count, on_written);
  mq_parameters_free(&complete);
  mq_parameters_free(&settle);
}

static void on_progress(mq_host *host, PGresult *const *results, const mq_error *error) {
  mq_recorder *self = &host->recorder;
  self->resends_progress =
      error || mq_binary_integer(mq_binary_column(results[1], "written")) < self->reports;
  self->has_progress |= self->resends_progress;
  self->progress_at = mq_now() + (error ? RETRY_REFUSED : PROGRESS_EVERY);
}

/* Returns false if the tasks that had some have all ended. */
static bool write_progress(mq_host *host) {
  mq_recorder *self = &host->recorder;
  mq_parameters parameters = {0};
  self->reports = 0;
  for (mq_child *child = host->children; child; child = child->next) {
    for (mq_job *job = child->jobs.first; job; job = job->next) {
      bool has_any = !isnan(job->outcome.progress) || job->outcome.user_message.data;
      if (!job->has_progress && !(self->resends_progress && has_any)) continue;
      mq_add_progress(&parameters, &job->outcome);
      self->reports++;
      job->has_progress = false;
    }
  }
  self->has_progress = false;
  if (!parameters.count) return false;
  mq_statement statements[] = {
      LOCK_TIMEOUT, mq_parameters_bind(&parameters, mq_requests[MQ_REQUEST_progress].sql)};
  mq_link_send(&self->link, statements, 2, on_progress);
  mq_parameters_free(&parameters);
  return true;
}

/* Chores that have more to do rest as long as they took, which leaves time for outcomes. */
static void on_swept(mq_host *host, PGresult *const *results, const mq_error *error) {
  mq_recorder *self = &host->recorder;
  double now = mq_now();
  double rested = now + (now - self->swept_at);
  self->sweep_at = now + fmin(SWEEP_EVERY, host->settings->lease / 4);
  if (error) {
    if (mq_is_refusal(error)) mq_log_say(&host->log, MQ_WARN, "upkeep", "%s", error->message);
    return;
  }
  int64_t rescued = mq_binary_integer(mq_binary_column(results[0], "rescued"));
  if (rescued)
    mq_log_say(&host->log, MQ_WARN, "rescued", "%lld tasks of workers whose lease lapsed",
               (long long)rescued);
  if (mq_binary_integer(mq_binary_column(results[0], "freed"))) mq_claimer_wake(host);
  if (self->is_pruning)
    self->prune_at =
        mq_binary_integer(mq_binary_column(results[0], "prune_more")) ? now : now + PRUNE_EVERY;
  double again_at = now + mq_binary_float(mq_binary_column(results[0], "again_in"), MQ_NEVER);
  self->sweep_at = fmax(fmin(self->sweep_at, fmin(again_at, self->prune_at)), rested);
  self->has_swept = true;
}

static void sweep(mq_host *host) {
  mq_recorder *self = &host->recorder;
  mq_parameters parameters = {0};
  self->swept_at = host->now;
  self->is_pruning = host->now >= self->prune_at;
  mq_add_float8(&parameters,
                fmax(host->now - fmax(host->lease.contact_since, host->lease.link.opened_at), 0));
  mq_add_float8(&parameters, host->settings->lease);
  mq_add_boolean(&parameters, self->is_pruning);
  mq_add_boolean(&parameters, mq_claimer_is_idle(host));
  mq_link_call(&self->link, MQ_REQUEST_sweep, &parameters, on_swept);
}

void mq_recorder_advance(mq_host *host) {
  mq_recorder *self = &host->recorder;
  if (!mq_link_advance(&self->link)) return;
  if (mq_host_is_serving(host) && mq_host_is_due(host, self->sweep_at))
    sweep(host);
  else if (self->has_progress && mq_host_is_due(host, self->progress_at) && write_progress(host))
    return;
  else if (self->refused.first && mq_host_is_due(host, self->retry_at))
    write_batch(self, &self->refused, 1);
  else if (self->outcomes.first && (!host->ready.first || mq_host_is_due(host, self->write_at)))
    write_batch(self, &self->outcomes, self->batch_size ? self->batch_size : LARGEST_BATCH);
}
