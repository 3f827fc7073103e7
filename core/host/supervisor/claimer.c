#include "host/supervisor/host.h"

enum { LARGEST_CLAIM = 2000, MOST_UNWRITTEN = 3 * LARGEST_CLAIM, MOST_BYTES = 16 << 20 };

/* Seconds of work to hold for each slot. The prefetch starts small, and grows with the streak. */
static const double PREFETCH_TIME = 0.05, PREFETCH_GROWTH = 8;

/* Surveys take at most a quarter of the time, and a twentieth while there is a backlog. */
static const double SURVEY_REST = 3, BUSY_SURVEY_REST = 19;

/* The server copies a reply many times over, which is cheap only while it fits in the cache. */
static const double REPLY_BYTES = 384 << 10;

/* The first task of a claim waits for its last, so free slots are filled this many at a time. */
static const double SMALL_CLAIM = 128;

static const double DRAIN_POLL = 0.02, OUTRANKED_TIME = 0.05;

static double next_survey_at(const mq_host *host) {
  const mq_claimer *self = &host->claimer;
  double wanted_in = self->has_more && !self->outranked_at ? BUSY_SURVEY_REST * self->survey_took
                                                           : self->wake_at - self->surveyed_at;
  return self->surveyed_at +
         fmax(fmin(wanted_in, host->settings->poll), SURVEY_REST * self->survey_took);
}

void mq_claimer_wake_at(mq_host *host, double when) {
  host->claimer.wake_at = fmin(host->claimer.wake_at, when);
  double at = next_survey_at(host);
  mq_host_wake_at(host, at > mq_now() ? at : MQ_NEVER);
}

void mq_claimer_wake(mq_host *host) {
  host->claimer.was_woken = true;
  mq_claimer_wake_at(host, 0);
}

void mq_claimer_freed(mq_host *host, const mq_task *task) {
  if (task->priority > host->claimer.lowest_priority) host->claimer.outranked_at = mq_now();
}

void mq_claimer_rewind(mq_host *host) {
  mq_claimer *self = &host->claimer;
  mq_buffer_free(&self->levels);
  self->has_more = false;
  self->lowest_priority = INT32_MAX;
  self->wake_at = self->surveyed_at = 0;
}

void mq_claimer_measure(mq_host *host, const mq_type *type) {
  mq_claimer *self = &host->claimer;
  if (!mq_type_is_quick(type)) return;
  self->streak += self->streak < LARGEST_CLAIM;
  self->pace += (type->pace - self->pace) / fmin(self->streak, 16);
}

static int free_slots(const mq_host *host, mq_load load) {
  return (int)fmax(host->settings->concurrency - load.running - load.waiting, 0);
}

bool mq_claimer_is_idle(const mq_host *host) {
  return mq_host_is_serving(host) && !host->claimer.has_more &&
         free_slots(host, mq_dispatch_load(host)) > 0;
}

static void note_priorities(mq_claimer *self, const mq_task *sorted, size_t count) {
  if (count && sorted[count - 1].priority < self->lowest_priority)
    self->lowest_priority = sorted[count - 1].priority;
  if (self->outranked_at && count && sorted[0].priority > self->lowest_priority)
    self->outranked_at = mq_now();
  if (self->is_survey && !self->needs_slot && mq_now() > self->outranked_at + OUTRANKED_TIME)
    self->outranked_at = 0;
  if (!self->has_more) self->lowest_priority = INT32_MAX;
}

/* Tasks that can't be run after all, as after a reload or a lost lease, go straight back. */
static void take_tasks(mq_host *host, mq_slice records) {
  bool may_run =
      mq_lease_check(host) && mq_host_is_serving(host) && host->claimer.term == host->lease.term;
  mq_buffer list = {0};
  bool is_sorted = true;
  for (mq_task task, last = {.priority = INT32_MAX, .run_at = INT64_MIN};
       mq_task_read(&records, &task); last = task) {
    mq_buffer_add(&list, &task, sizeof task);
    is_sorted = is_sorted && mq_task_compare(&last, &task) <= 0;
  }
  mq_task *tasks = (mq_task *)list.data;
  size_t count = list.length / sizeof *tasks;
  if (!is_sorted) mq_tasks_sort(tasks, count);
  note_priorities(&host->claimer, tasks, count);
  mq_jobs jobs = {0};
  double now = mq_now();
  for (size_t i = 0; i < count; i++) {
    mq_job *job = mq_job_new(&tasks[i], host->claimer.token);
    job->type = mq_handlers_find(host->handlers, job->task.type);
    job->since = now;
    if (may_run && job->type)
      mq_jobs_append(&jobs, job);
    else
      mq_record(host, job, MQ_UNSTARTED);
  }
  if (jobs.count) host->claimer.task_bytes = (double)jobs.bytes / jobs.count;
  mq_jobs_merge(&host->ready, &jobs);
  mq_buffer_free(&list);
}

/* Passing over the backlog that a survey leads into counts as part of it. Other passing must not,
 * or a backlog that keeps growing would put the next survey off for ever. */
static void plan_survey(mq_host *host, const mq_claimed *claimed) {
  mq_claimer *self = &host->claimer;
  double now = mq_now();
  self->is_in_survey = self->is_survey || (self->is_in_survey && claimed->passing);
  if (self->is_in_survey) {
    self->surveyed_at = now;
    self->survey_took = claimed->survey_took + (self->is_survey ? 0 : self->survey_took);
  }
  mq_claimer_wake_at(host, now + claimed->next_due_in);
  if (claimed->stale || (!claimed->more && !self->is_survey)) mq_claimer_wake_at(host, 0);
}

static void on_claimed(mq_host *host, PGresult *const *results, const mq_error *error) {
  mq_claimer *self = &host->claimer;
  if (error) {
    /* Even the server's own error may have come after the commit. */
    self->lost_token = self->token;
    if (error->code == MQ_ERROR_FENCED) host->lease.beat_at = 0;
    mq_claimer_rewind(host);
    return;
  }
  mq_claimed claimed = mq_claimed_read(results[0]);
  bool is_empty = !claimed.records.data;
  /* After an empty survey, the old position is still the cheapest way to the next new task. */
  if (mq_binary_array(claimed.levels).length) mq_buffer_set(&self->levels, claimed.levels);
  bool goes_on = claimed.passing || (self->is_survey && claimed.more && !is_empty);
  if (!claimed.levels.data || (claimed.stale && !goes_on)) mq_buffer_free(&self->levels);
  self->has_more = claimed.more && self->levels.data;
  self->needs_slot = claimed.more && is_empty && !self->had_slot && !claimed.passing;
  self->found_none = self->is_survey && is_empty && !claimed.more;
  plan_survey(host, &claimed);
  if (host->settings->drain && !claimed.more && !self->found_none) mq_claimer_wake_at(host, 0);
  take_tasks(host, claimed.records);
}

static void send_claim(mq_host *host, int slots, int wanted) {
  mq_claimer *self = &host->claimer;
  const mq_handlers *handlers = host->handlers;
  mq_parameters parameters = {0};
  mq_add_int8(&parameters, host->settings->id);
  mq_add_int8(&parameters, ++self->token);
  mq_handlers_add_names(handlers, mq_add_parameter(&parameters), false);
  mq_buffer *attempts = mq_add_parameter(&parameters);
  mq_array_begin(attempts, MQ_INT4);
  for (int i = 0; i < handlers->count; i++)
    mq_array_add_integer(attempts, handlers->types[i].max_attempts);
  mq_handlers_add_names(handlers, mq_add_parameter(&parameters), true);
  mq_add_bytes(&parameters, host->settings->queues);
  mq_add_int4(&parameters, slots);
  mq_add_int4(&parameters, wanted);
  mq_add_boolean(&parameters, self->is_survey);
  mq_add_parameter(&parameters); /* the name and the lease of a claim that brings its own */
  mq_add_parameter(&parameters);
  bool is_afresh = self->is_survey && !self->has_more; /* and so leaps over nothing */
  mq_add_bytes(&parameters, is_afresh ? (mq_slice){0} : mq_buffer_slice(&self->levels));
  if (self->is_survey) self->wake_at = MQ_NEVER;
  self->was_woken = self->found_none = false;
  self->had_slot = slots > 0;
  self->term = host->lease.term;
  mq_link_call(&self->link, MQ_REQUEST_claim, &parameters, on_claimed);
}

/* How many tasks to ask for. A prefetch that is still half full is left alone, if it could also
 * fill nearly every slot at once: tasks that start together tend to end together. */
static int appetite(const mq_host *host, mq_load load, int slots) {
  const mq_claimer *self = &host->claimer;
  if (mq_recorder_unwritten(&host->recorder) > MOST_UNWRITTEN || host->ready.bytes > MOST_BYTES ||
      host->recorder.outcomes.bytes + host->recorder.refused.bytes > MOST_BYTES)
    return 0;
  int concurrency = host->settings->concurrency;
  double prefetch = concurrency * fmax(PREFETCH_TIME / fmax(self->pace, 1e-6), 1);
  prefetch = fmin(fmin(prefetch, PREFETCH_GROWTH * self->streak), 2 * LARGEST_CLAIM);
  if (self->outranked_at) prefetch = fmin(prefetch, concurrency);
  double room = concurrency + prefetch - load.running - load.waiting;
  bool is_stocked = room < prefetch / 2 && load.waiting >= concurrency * 7 / 8;
  if (slots == 0 && (self->needs_slot || is_stocked || room < 1)) return 0;
  room = fmax(fmin(room, REPLY_BYTES / fmax(self->task_bytes, 1)), slots);
  return (int)fmin(room, fmin(SMALL_CLAIM + PREFETCH_GROWTH * self->streak, LARGEST_CLAIM));
}

static void on_refunded(mq_host *host, PGresult *const *results, const mq_error *error) {
  if (error) return;
  if (mq_binary_integer(mq_binary_column(results[0], "finished")))
    host->claimer.lost_token = 0;
  else
    host->claimer.link.resume_at = mq_now() + DRAIN_POLL;
}

static void refund(mq_host *host) {
  mq_parameters parameters = {0};
  mq_add_int8(&parameters, host->settings->id);
  mq_add_int8(&parameters, host->claimer.lost_token);
  mq_link_call(&host->claimer.link, MQ_REQUEST_refund, &parameters, on_refunded);
}

static void on_drain_checked(mq_host *host, PGresult *const *results, const mq_error *error) {
  if (!error && mq_binary_integer(mq_binary_column(results[0], "drained")))
    mq_host_stop(host, "nothing is due or running");
  else
    mq_claimer_wake_at(host, mq_now() + DRAIN_POLL);
}

static void check_drained(mq_host *host) {
  mq_parameters parameters = {0};
  mq_handlers_add_names(host->handlers, mq_add_parameter(&parameters), false);
  mq_add_bytes(&parameters, host->settings->queues);
  host->claimer.found_none = false;
  mq_link_call(&host->claimer.link, MQ_REQUEST_is_drained, &parameters, on_drain_checked);
}

/* New tasks are mostly where the last ones were, so a wake-up tries there before it surveys. That
 * takes only half of the free slots, in case the survey finds something more urgent. */
static void claim_if_due(mq_host *host) {
  mq_claimer *self = &host->claimer;
  mq_load load = mq_dispatch_load(host);
  int slots = (int)fmin(free_slots(host, load), LARGEST_CLAIM);
  int wanted = appetite(host, load, slots);
  if (wanted == 0) return;
  bool probes = self->was_woken && self->levels.data && !self->has_more;
  bool skips_survey = probes && self->is_survey && slots > 1;
  if (skips_survey) wanted = slots = (int)fmin(slots / 2.0, wanted);
  bool surveys = mq_host_is_due(host, next_survey_at(host)) && !skips_survey;
  if (surveys || probes || self->has_more) {
    self->is_survey = surveys;
    send_claim(host, slots, wanted);
  } else if (host->settings->drain && self->found_none && host->recorder.has_swept &&
             mq_host_is_empty(host)) {
    check_drained(host);
  }
}

void mq_claimer_advance(mq_host *host) {
  if (host->is_stopping || !mq_link_advance(&host->claimer.link)) return;
  if (host->claimer.lost_token)
    refund(host);
  else if (host->loader.candidate)
    mq_loader_declare(host);
  else if (!mq_audit_send(host) && !mq_listener_test(host) && mq_host_is_serving(host))
    claim_if_due(host);
}
