#include "host/supervisor/database/database.h"
#include "queue/schema.h"

/* Seconds from loading to the next sweep, which lets the first claims have the processor. */
static const double FIRST_SWEEP = 0.05;

void mq_database_open(mq_database *self, const mq_settings *settings, uv_loop_t *loop,
                      mq_alarm *alarm, mq_log *log) {
  mq_worker *worker = &self->worker;
  *self = (mq_database){.settings = settings,
                        .alarm = alarm,
                        .log = log,
                        .worker = {.is_host = true,
                                   .id = settings->id,
                                   .name = settings->name,
                                   .lease = settings->lease,
                                   .concurrency = settings->concurrency},
                        .lease = {.worker = worker, .margin = fmin(settings->lease / 10, 1)},
                        .claimer = {.worker = worker, .token = settings->id},
                        .recorder = {.worker = worker},
                        .emitter = {.recorder = &self->recorder},
                        .saver = {.worker = worker},
                        .upkeep = {.lease = settings->lease},
                        .problems = {.log = log},
                        .listener = {.id = settings->id}};
  mq_buffer_set(&worker->queues, settings->queues);
  self->lease_link = self->claim_link = self->outcome_link = self->listener.link =
      (mq_link){.loop = loop,
                .alarm = alarm,
                .log = log,
                .conninfo = settings->database,
                .timeout = fmin(fmax(settings->lease * 2 / 3, 5), 30),
                .longest_pause = fmin(settings->lease / 15, 5)};
  self->lease_link.name = "lease";
  self->lease_link.timeout = fmin(fmax(settings->lease / 4, 1), 30);
  self->claim_link.name = "claims";
  self->outcome_link.name = "outcomes";
  self->outcome_link.leaves_errors = true;
  self->spare.link = self->outcome_link;
  self->spare.link.name = "spare";
  self->listener.link.name = "listener";
  self->listener.link.conninfo = settings->listen_database;
  self->listener.link.wakeups = &self->listener.wakeups;
  self->listener.wakeups.watched = &self->recorder.gathering.watched;
  self->listener.wakeups.held = &self->worker.held;
}

void mq_database_serve(mq_database *self, const mq_handlers *handlers) {
  mq_array_begin(&self->worker.types, MQ_TEXT);
  mq_array_begin(&self->worker.attempts, MQ_INT4);
  for (int i = 0; i < handlers->count; i++) {
    mq_array_add(&self->worker.types, mq_buffer_slice(&handlers->types[i].name));
    mq_array_add_integer(&self->worker.attempts, handlers->types[i].max_attempts);
  }
  mq_claimer_rewind(&self->claimer);
  self->listener.wakeups.is_outdated = true;
  self->lease.renew_at = 0;
  self->upkeep.sweep_at = mq_now() + FIRST_SWEEP;
}

bool mq_database_check_lease(mq_database *self) {
  mq_lease_check(&self->lease);
  const char *why = self->lease.lost_because;
  if (why) mq_log_say(self->log, MQ_ALERT, "lease_lost", "%s, so its tasks are stopped", why);
  self->lease.lost_because = NULL;
  return why != NULL;
}

const char *mq_database_problem(const mq_database *self) {
  if (self->lease.is_outdated)
    return "the schema has changed in a way that this version cannot use: upgrade moonq";
  /* The command line has already connected with the other links' address. */
  const mq_error *error = &self->listener.link.connection.error;
  return error->code == MQ_ERROR_INVALID ? error->message : NULL;
}

/* Returns a flag that a reply has set, and clears it. */
static bool take(bool *flag) {
  bool was_set = *flag;
  *flag = false;
  return was_set;
}

static void log_lease_gained(mq_database *self, const mq_load *load) {
  if (self->lease.term > 0) {
    mq_log_say(self->log, MQ_INFO, "lease_regained", "claiming again");
    return;
  }
  mq_log_begin(self->log, MQ_INFO, "started");
  mq_log_text(self->log, "worker", mq_slice_of(self->worker.name));
  mq_log_text(self->log, "version", mq_slice_of(MQ_VERSION));
  mq_log_integer(self->log, "handlers", (uint64_t)load->handlers->count);
  mq_log_integer(self->log, "concurrency", (uint64_t)load->concurrency);
  mq_log_end(self->log, (mq_slice){0});
}

static void log_rescued(mq_database *self, int64_t *count, const char *which) {
  if (*count) mq_log_say(self->log, MQ_WARN, "rescued", "%lld tasks %s", (long long)*count, which);
  *count = 0;
}

static void log_refusal(mq_database *self, mq_write *write, const mq_link *link) {
  if (!write->refused) return;
  mq_log_task(self->log, MQ_WARN, "unrecorded", write->refused);
  mq_log_end(self->log, mq_slice_of(link->connection.error.message));
  write->refused = NULL;
}

static void follow_outcomes(mq_database *self) {
  log_refusal(self, &self->write, &self->outcome_link);
  log_refusal(self, &self->spare_write, &self->spare.link);
  bool has_freed = take(&self->recorder.has_freed);
  for (mq_task *task; (task = self->recorder.written.first); mq_task_free(task)) {
    if (has_freed) mq_claimer_note_freed(&self->claimer, task);
    if (task->outcome.verdict != MQ_UNSTARTED) mq_log_outcome(self->log, task);
  }
  if (*self->emitter.problem)
    mq_log_once(self->log, "unrecorded", "output: %s", self->emitter.problem);
  *self->emitter.problem = 0;
  if (*self->upkeep.problem) mq_log_once(self->log, "upkeep", "%s", self->upkeep.problem);
  *self->upkeep.problem = 0;
  log_rescued(self, &self->upkeep.rescued, "of workers whose lease lapsed");
  if (take(&self->upkeep.has_freed) || has_freed) {
    mq_claimer_wake(&self->claimer);
    self->has_followed_write = true;
  }
}

/* A write that frees a task says so twice, in either order: by its reply and by a notification.
 * A claim for each would double the claims of a serial key. */
static void follow_echo(mq_database *self) {
  mq_wakeups *wakeups = &self->listener.wakeups;
  wakeups->outcome_backend = PQbackendPID(self->outcome_link.connection.pg);
  if (self->outcome_link.awaits_reply) return;
  if (take(&wakeups->has_echo) && !self->has_followed_write) mq_claimer_wake(&self->claimer);
}

static void follow_lease_and_listener(mq_database *self, const mq_load *load) {
  mq_wakeups *wakeups = &self->listener.wakeups;
  mq_claimer *claimer = &self->claimer;
  if (take(&self->lease.was_gained)) {
    log_lease_gained(self, load);
    mq_claimer_wake(claimer);
  }
  if (take(&self->lease.was_audited)) mq_claimer_rewind(claimer);
  log_rescued(self, &self->lease.forgotten, "whose outcome the database had lost");
  wakeups->is_outdated |= self->is_stopping;
  if (take(&wakeups->has_work)) mq_claimer_wake(claimer);
  if (take(&wakeups->has_plain_work))
    claimer->wake_at = fmin(claimer->wake_at, claimer->asked_at + MQ_CLAIM_SPACING);
  wakeups->has_news = false;
  if (!self->claim_link.awaits_reply)
    claimer->wake_at = fmin(claimer->wake_at, mq_wakeups_poll_at(wakeups, claimer->claimed_at));

  /* A renewal says which tasks were cancelled, whether the lease is lost, and who listens. */
  if (take(&wakeups->has_cancels)) self->lease.renew_at = 0;
  if (take(&claimer->was_fenced)) self->lease.renew_at = 0;
  if (mq_listener_judge(&self->listener)) self->lease.renew_at = 0;
}

static void on_declared(void *candidate, const mq_reply *reply) {
  mq_handlers *handlers = candidate;
  const mq_error *error = reply->error;
  handlers->is_declared = !error;
  if (error && (error->code == MQ_ERROR_SCHEMA || mq_is_lasting(error)))
    mq_buffer_add_text(&handlers->problem, error->message);
}

static bool declare(const mq_database *self, mq_request *request) {
  mq_handlers *handlers = self->to_declare;
  if (!handlers || !handlers->is_loaded) return false;
  request->callback = (mq_callback){on_declared, handlers};
  mq_add_statement(request, "select moonq._declare($1, $2, $3)");
  mq_buffer_add(mq_add_jsonb(request), handlers->declarations.data, handlers->declarations.length);
  mq_add_int8(request, self->worker.id);
  mq_add_float8(request, self->worker.lease);
  return true;
}

static bool audit(mq_database *self, mq_request *request) {
  if (self->claimer.token == self->worker.id) self->lease.audited_at = mq_now(); /* no claim yet */
  double opened_at = fmax(self->outcome_link.opened_at, self->spare.link.opened_at);
  if (fmax(self->claim_link.opened_at, opened_at) <= self->lease.audited_at) return false;
  mq_lease_audit(&self->lease, request);
  return true;
}

static void claim(mq_database *self, const mq_load *load, mq_request *request) {
  mq_claimer *claimer = &self->claimer;
  mq_plan plan = mq_plan_claim(load, claimer, self->settings->poll, self->alarm->now);
  mq_alarm_set(self->alarm, plan.again_at);
  self->claim_term = self->lease.term;
  if (plan.claim.wanted)
    mq_claimer_claim(claimer, &plan.claim, request);
  else if (self->settings->drain && claimer->is_exhausted && self->upkeep.has_swept &&
           !self->upkeep.has_more && LIST_EMPTY(&self->worker.tasks))
    mq_claimer_check_drained(claimer, request);
  mq_buffer_free(&plan.claim.prefetch_types);
}

static void advance_claims(mq_database *self, const mq_load *load) {
  if (self->is_stopping || !mq_link_advance(&self->claim_link, self->lease.demoted_at)) return;
  mq_request request = {0};
  if (!mq_claimer_void(&self->claimer, self->alarm, &request) && !declare(self, &request) &&
      !audit(self, &request) && !mq_listener_test(&self->listener, &request) &&
      mq_database_is_serving(self))
    claim(self, load, &request);
  mq_link_send(&self->claim_link, &request);
}

/* A host that is about to exit writes at once, and so does one that can't hear of watchers. But
 * while claimed tasks wait for a slot, gathering their outcomes makes it finish sooner. */
static bool may_gather(const mq_database *self, bool has_ready) {
  return has_ready || (!self->is_stopping && !self->settings->drain && self->listener.hears);
}

/* When both are due, outcomes and output take turns. */
static void record(mq_database *self, bool has_ready, mq_request *request) {
  mq_write_options options = {.may_gather = may_gather(self, has_ready), .may_be_slow = true};
  bool is_output =
      !self->was_output && mq_emitter_write(&self->emitter, true, self->alarm, request);
  if (!is_output) mq_recorder_write(&self->recorder, &self->write, options, self->alarm, request);
  if (!request->count) is_output = mq_emitter_write(&self->emitter, true, self->alarm, request);
  if (request->count) self->was_output = is_output;
}

/* Steps take turns with both of those. */
static void record_or_save(mq_database *self, bool has_ready, mq_request *request) {
  bool is_steps = !self->was_steps && mq_saver_write(&self->saver, request);
  if (!is_steps) record(self, has_ready, request);
  if (!request->count) is_steps = mq_saver_write(&self->saver, request);
  if (request->count) self->was_steps = is_steps;
}

static void advance_outcomes(mq_database *self, bool has_ready) {
  if (!mq_link_advance(&self->outcome_link, self->lease.demoted_at)) return;
  mq_request request = {0};
  double contact = self->alarm->now - fmax(self->lease.contact_since, self->lease_link.opened_at);
  if (mq_database_is_serving(self) && mq_is_due(self->alarm, self->upkeep.sweep_at)) {
    if (!mq_problems_look(&self->problems, &request))
      mq_upkeep_sweep(&self->upkeep, contact, &request);
  } else if (!mq_recorder_write_progress(&self->recorder, self->alarm, &request)) {
    record_or_save(self, has_ready, &request);
  }
  if (request.count) self->has_followed_write = false;
  mq_link_send(&self->outcome_link, &request);
}

static void advance_spare(mq_database *self, bool has_ready) {
  bool has_work =
      mq_recorder_waiting(&self->recorder) > 0 || mq_emitter_is_due(&self->emitter, self->alarm);
  if (!mq_spare_advance(&self->spare, &self->outcome_link, has_work, self->lease.demoted_at))
    return;
  mq_request request = {0};
  mq_write_options options = {.may_gather = may_gather(self, has_ready)};
  mq_recorder_write(&self->recorder, &self->spare_write, options, self->alarm, &request);
  if (!request.count) mq_emitter_write(&self->emitter, false, self->alarm, &request);
  mq_link_send(&self->spare.link, &request);
}

static void advance_lease(mq_database *self, const mq_load *load) {
  mq_lease *lease = &self->lease;
  if (lease->ends > 0) mq_alarm_set(self->alarm, lease->ends);
  if (!mq_link_advance(&self->lease_link, lease->demoted_at) || !load->handlers || lease->has_left)
    return;
  mq_request request = {0};
  const bool *hears = self->listener.knows ? &self->listener.hears : NULL;
  if (self->is_stopping && LIST_EMPTY(&self->worker.tasks)) {
    self->claim_link.may_fail = true; /* a claim that is still on its way will find no lease */
    mq_lease_leave(lease, &request);
  } else {
    mq_lease_renew(lease, self->alarm, load->running > 0, hears, &request);
  }
  mq_link_send(&self->lease_link, &request);
}

/* A claim that awaits its reply counts as a task, so that a host whose claims hang steps down. */
static mq_readiness readiness(const mq_database *self, const mq_load *load) {
  const mq_claimer *claimer = &self->claimer;
  int held = load->running + load->waiting;
  bool has_room = held < load->concurrency && !claimer->has_more;
  bool can_claim = mq_link_is_up(&self->claim_link) && !mq_is_clogged(load);
  return (mq_readiness){.is_idle = has_room && can_claim && mq_database_is_serving(self),
                        .has_backlog = claimer->has_more,
                        .load = (held + (claimer->lost_token != 0)) / (double)load->concurrency,
                        .claimed = claimer->count,
                        .claimed_at = claimer->claimed_at};
}

void mq_database_advance(mq_database *self, mq_load *load, bool has_ready) {
  follow_outcomes(self);
  follow_echo(self);
  follow_lease_and_listener(self, load);
  load->unwritten = mq_recorder_unwritten(&self->recorder);
  load->unwritten_bytes = mq_recorder_bytes(&self->recorder);
  advance_claims(self, load);
  mq_saver_decline(&self->saver, load->running, self->alarm);
  advance_outcomes(self, has_ready);
  advance_spare(self, has_ready);
  mq_listener_advance(&self->listener, self->lease.demoted_at, &self->worker,
                      readiness(self, load));
  advance_lease(self, load);
}

void mq_database_close(mq_database *self) {
  mq_link_close(&self->lease_link);
  mq_link_close(&self->claim_link);
  mq_link_close(&self->outcome_link);
  mq_link_close(&self->spare.link);
  mq_link_close(&self->listener.link);
  mq_wakeups_reset(&self->listener.wakeups);
  mq_cursors_free(&self->claimer.cursors);
  mq_worker_free(&self->worker);
}
