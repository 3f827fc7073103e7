/* The supervisor: it claims, renews the lease and records outcomes, and never runs a handler.
 *
 * Callbacks only change the state of their own part. Before the loop sleeps, `advance` carries news
 * between the database and the runners, and has each do what its state calls for and say when it
 * next needs to look. So no event can be missed or come too soon. */
#include "base/libc.h"
#include "host/runner/permits.h"
#include "host/supervisor/database/database.h"
#include "host/supervisor/health.h"
#include "host/supervisor/runners/dispatch.h"
#include "host/supervisor/runners/flushes.h"
#include "host/supervisor/runners/reports.h"
#include "host/supervisor/runners/steps.h"
#include "host/supervisor/runners/watchdog.h"
#include "host/supervisor/telemetry.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

/* How long, once its tasks have ended, it waits for a database that doesn't answer. */
static const double LAST_WRITES = 3;

typedef struct {
  const mq_settings *settings;
  mq_log log;
  mq_health health;
  mq_database database;
  mq_pool pool;
  uv_loop_t loop;
  uv_prepare_t before_sleep;
  uv_timer_t timer;
  uv_signal_t signals[4];
  mq_alarm alarm;
  bool wants_reload;
  bool may_have_orphans;
  double demoted_at; /* the last that it has acted on */
  double grace_ends;
  double give_up_at;
  int exit_code;
} mq_host;

/* Stops claiming, and exits once the running tasks have ended or the grace period has. */
static void stop(mq_host *self, const char *why) {
  if (self->database.is_stopping) return;
  self->database.is_stopping = true;
  self->grace_ends = mq_now() + self->settings->grace;
  self->give_up_at = MQ_NEVER;
  if (why) mq_log_say(&self->log, self->exit_code ? MQ_ALERT : MQ_INFO, "stopping", "%s", why);
  mq_alarm_set(&self->alarm, 0);
}

/* The same, with exit code 1. `why` is NULL if that has been logged. */
static void fail(mq_host *self, const char *why) {
  self->exit_code = 1;
  stop(self, why);
}

static void accept_claimed(mq_host *self) {
  mq_database *database = &self->database;
  mq_claimer *claimer = &database->claimer;
  mq_task *batch = claimer->has_topped_up ? mq_batch_to_grow(&self->pool.filling) : NULL;
  if (batch) batch->batch->may_grow = false; /* unless that claim has brought it tasks */
  bool may_run = mq_database_is_serving(database) && database->claim_term == database->lease.term;
  mq_pool_accept(&self->pool, &claimer->claimed, may_run,
                 claimer->has_topped_up ? claimer->top_up_has_more : claimer->has_more);
  claimer->has_topped_up = false;
}

/* A claim that is on its way may be older than the hold, so this goes on until it has come. */
static void give_back_held(mq_host *self) {
  mq_buffer *held = &self->database.worker.held;
  for (size_t at = 0; at < held->length; at += strlen(held->data + at) + 1)
    mq_pool_give_back_type(&self->pool, mq_slice_of(held->data + at));
  if (!self->database.claim_link.connection.busy) held->length = 0;
}

static void database_to_runners(mq_host *self) {
  mq_database *database = &self->database;
  mq_lease *lease = &database->lease;
  if (mq_database_check_lease(database)) mq_watchdog_stop_all(&self->pool, MQ_LOST);
  if (lease->ends > 0) mq_pool_set_lease(&self->pool, lease->ends);
  /* After a failover, the handlers' connections could go on reading the old server. */
  if (lease->demoted_at > self->demoted_at) mq_pool_retire_all(&self->pool);
  self->demoted_at = lease->demoted_at;
  if (mq_database_problem(database)) fail(self, mq_database_problem(database));
  if (database->claimer.is_drained) stop(self, "nothing is due or running");
  accept_claimed(self);
  give_back_held(self);
  mq_watchdog_cancel(&self->pool, mq_buffer_slice(&database->worker.to_stop));
  database->worker.to_stop.length = 0;
  if (database->saver.has_answers) mq_steps_answer(&self->pool);
  database->saver.has_answers = false;
}

static void runners_to_database(mq_host *self) {
  mq_pool *pool = &self->pool;
  mq_emitter *emitter = &self->database.emitter;
  for (mq_task *task; (task = pool->ended.first);) {
    if (self->health.daemon) self->health.attempts[task->outcome.verdict]++;
    emitter->is_awaited |= task->output.count > 0;
    mq_recorder_add(&self->database.recorder, task);
  }
  if (pool->has_freed) mq_claimer_wake(&self->database.claimer);
  self->database.recorder.has_progress |= pool->has_progress;
  emitter->has_output |= pool->has_output;
  emitter->is_awaited |= pool->awaits_output;
  if (pool->has_steps) mq_saver_note_offer(&self->database.saver, self->alarm.now);
  pool->has_freed = pool->has_progress = pool->has_output = pool->awaits_output = false;
  pool->has_steps = false;
}

/* Running tasks finish on the old code. The others are claimed again, for the new. */
static void adopt(mq_host *self, mq_handlers *handlers) {
  mq_pool *pool = &self->pool;
  mq_pool_give_back(pool);
  mq_pool_retire_all(pool);
  if (pool->handlers)
    mq_log_say(&self->log, MQ_INFO, "reloaded", "%d handlers from %.*s", handlers->count,
               (int)handlers->origin.length, handlers->origin.data);
  mq_handlers_release(pool->handlers);
  pool->handlers = mq_handlers_retain(handlers);
  mq_database_serve(&self->database, handlers);
}

/* At the start and on SIGHUP: an inspector reads the handlers, the database takes their
 * declarations, and only then do they replace the ones that are serving. */
static void reload(mq_host *self) {
  if (self->wants_reload && !self->database.to_declare) {
    self->wants_reload = false;
    self->database.to_declare = mq_pool_inspect(&self->pool);
  }
  mq_handlers *handlers = self->database.to_declare;
  if (!handlers || (!handlers->is_declared && !handlers->problem.data)) return;
  if (handlers->is_declared) {
    adopt(self, handlers);
  } else {
    mq_log_begin(&self->log, MQ_ALERT, self->pool.handlers ? "reload_failed" : "exiting");
    mq_log_end(&self->log, mq_buffer_slice(&handlers->problem));
    if (!self->pool.handlers) fail(self, NULL);
  }
  mq_handlers_release(handlers);
  self->database.to_declare = NULL;
  mq_alarm_set(&self->alarm, 0); /* another may have been asked for meanwhile */
}

static void wind_down(mq_host *self) {
  mq_pool *pool = &self->pool;
  mq_pool_give_back(pool);
  mq_pool_retire_all(pool);
  for (mq_runner *runner = pool->runners; runner; runner = runner->next) {
    runner->process->control->is_stopping = true;
    if (runner->is_inspector) mq_runner_kill(runner);
  }
  if (mq_is_due(&self->alarm, self->grace_ends) && mq_pool_count(pool).running)
    mq_watchdog_stop_all(pool, MQ_RELEASE);
}

static void advance(mq_host *self) {
  mq_pool *pool = &self->pool;
  self->alarm = (mq_alarm){.now = mq_now(), .wake_at = MQ_NEVER};
  database_to_runners(self);
  mq_reports_advance(pool);
  if (self->may_have_orphans) self->may_have_orphans = !mq_pool_reap_orphans(pool);
  if (self->database.is_stopping)
    wind_down(self);
  else
    reload(self);
  mq_watchdog_advance(pool);
  if (mq_database_is_serving(&self->database)) mq_dispatch_advance(pool);
  mq_watchdog_schedule(pool);
  mq_flushes_advance(pool);
  runners_to_database(self);

  mq_pool_counts counts = mq_pool_count(pool);
  const mq_task *batch = mq_batch_to_grow(&pool->filling);
  mq_load load = {.handlers = pool->handlers,
                  .concurrency = self->settings->concurrency,
                  .running = counts.running,
                  .waiting = counts.waiting,
                  .ready_bytes = pool->ready.bytes,
                  .batch_type = batch ? batch->type : NULL,
                  .batch_room = batch ? mq_batch_room(batch) : 0,
                  .quick_streak = pool->quick_streak,
                  .quick_duration = pool->quick_duration};
  mq_database_advance(&self->database, &load, pool->ready.first != NULL);
  if (!self->health.daemon) return;
  bool is_serving = mq_database_is_serving(&self->database);
  self->health.serves_until = is_serving ? self->database.lease.ends : 0;
  self->health.running = load.running;
  self->health.waiting = load.waiting;
  self->health.unwritten = load.unwritten;
}

static bool has_had_lease(const mq_host *self) {
  return self->pool.lease_ends > 0 || self->database.lease.term > 0;
}

/* Outcomes are worth waiting for until the grace period ends; giving up the lease is not. A claim
 * that was on its way may bring tasks even after that. */
static bool has_finished(mq_host *self) {
  if (!self->database.is_stopping) return false;
  bool is_empty = LIST_EMPTY(&self->database.worker.tasks);
  if (is_empty || self->alarm.now >= self->grace_ends)
    self->give_up_at = fmin(self->give_up_at, self->alarm.now + LAST_WRITES);
  return !self->pool.runners && ((self->database.lease.has_left && is_empty) ||
                                 !has_had_lease(self) || mq_is_due(&self->alarm, self->give_up_at));
}

static void on_timer(uv_timer_t *timer) {
  (void)timer;
}

static void before_sleep(uv_prepare_t *prepare) {
  mq_host *self = prepare->data;
  advance(self);
  if (has_finished(self)) uv_stop(&self->loop);
  mq_telemetry_advance(self->settings, &self->log);
  mq_log_flush(&self->log);
  uv_update_time(&self->loop);
  uv_timer_start(&self->timer, on_timer,
                 (uint64_t)ceil(fmin(fmax(self->alarm.wake_at - mq_now(), 0), 60) * 1000), 0);
}

static void on_signal(uv_signal_t *handle, int signal_number) {
  mq_host *self = handle->data;
  if (signal_number == SIGHUP)
    self->wants_reload = true;
  else if (signal_number == SIGCHLD)
    self->may_have_orphans = true;
  else if (self->database.is_stopping)
    self->grace_ends = 0;
  else
    stop(self, "running tasks may finish; a second signal releases them");
}

static void start_handles(mq_host *self) {
  static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
  uv_timer_init(&self->loop, &self->timer);
  uv_prepare_init(&self->loop, &self->before_sleep);
  self->before_sleep.data = self;
  uv_prepare_start(&self->before_sleep, before_sleep);
  for (int i = 0; i < 4; i++) {
    uv_signal_init(&self->loop, &self->signals[i]);
    self->signals[i].data = self;
    uv_signal_start(&self->signals[i], on_signal, numbers[i]);
  }
}

static void start_health(mq_host *self) {
  const char *host = self->settings->health_host;
  const char *port = self->settings->health_port;
  self->health.exporter = mq_telemetry_exporter(self->settings);
  const char *problem = mq_health_start(&self->health, host, port);
  self->health.slots = self->settings->concurrency;
  if (problem) {
    mq_log_say(&self->log, MQ_ALERT, "exiting", "--health cannot listen on %s:%s: %s", host, port,
               problem);
    fail(self, NULL);
  } else {
    mq_log_say(&self->log, MQ_INFO, "health", "listening on %s port %s", self->health.socket.host,
               self->health.socket.port);
  }
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

/* From here on, a further signal must not turn a clean exit into a death. */
static void finish(mq_host *self) {
  int unwritten = mq_recorder_unwritten(&self->database.recorder);
  if (unwritten)
    mq_log_say(&self->log, MQ_ALERT, "stopped",
               "%d outcomes could not be written, so their tasks will run again", unwritten);
  else if (has_had_lease(self))
    mq_log_say(&self->log, MQ_INFO, "stopped", "every outcome is written");
  self->exit_code |= unwritten > 0;
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  mq_database_close(&self->database);
  mq_handlers_release(self->pool.handlers);
  mq_handlers_release(self->database.to_declare);
  uv_walk(&self->loop, close_handle, NULL);
  uv_run(&self->loop, UV_RUN_DEFAULT);
  uv_loop_close(&self->loop);
}

static void run(mq_host *self) {
  int permits = mq_permits_create(self->settings->connections); /* open until the exit */
  int status = permits < 0 ? -errno : uv_loop_init(&self->loop);
  if (status != 0) {
    fail(self, uv_strerror(status));
    return;
  }
  mq_database_open(&self->database, self->settings, &self->loop, &self->alarm, &self->log);
  self->pool = (mq_pool){.settings = self->settings,
                         .loop = &self->loop,
                         .alarm = &self->alarm,
                         .log = &self->log,
                         .permits = permits,
                         .lease_margin = self->database.lease.margin};
  start_handles(self);
  mq_telemetry_start(self->settings, &self->log);
  self->wants_reload = true;
  if (self->settings->health_host) start_health(self);
  uv_run(&self->loop, UV_RUN_DEFAULT);
  mq_health_stop(&self->health);
  mq_telemetry_stop(self->settings, &self->log);
  finish(self);
}

/* Each runner takes two, and inherits the limit for its cooperative tasks' sockets. */
static void raise_descriptor_limit(void) {
  enum { AMPLE = 65536 };
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= AMPLE) return;
  files.rlim_cur = files.rlim_max < AMPLE ? files.rlim_max : AMPLE;
  setrlimit(RLIMIT_NOFILE, &files);
}

int mq_supervise(const mq_settings *settings) {
  raise_descriptor_limit();
  /* Otherwise the memory of each batch goes back to the kernel, and is faulted in again. */
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  (void)signal(SIGPIPE, SIG_IGN);
  unsetenv("MOONQ_WEB_TOKEN"); /* or the programs of os.execute would get it */
  mq_host *self = mq_allocate(sizeof *self);
  self->settings = settings;
  self->exit_code = !mq_log_open(&self->log, settings->logs_json);
  if (self->exit_code == 0) {
    run(self);
    mq_log_close(&self->log, self->exit_code);
  }
  int exit_code = self->exit_code;
  free(self);
  return exit_code;
}
