#include "host/supervisor/host.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

/* How long, once its tasks have ended, it waits for a database that doesn't answer. */
static const double LAST_WRITES = 3;

bool mq_host_is_empty(const mq_host *self) {
  mq_load load = mq_dispatch_load(self);
  return load.running + load.waiting + mq_recorder_unwritten(&self->recorder) == 0;
}

void mq_host_stop(mq_host *self, const char *why) {
  if (self->is_stopping) return;
  self->is_stopping = true;
  self->grace_ends = mq_now() + self->settings->grace;
  self->give_up_at = MQ_NEVER;
  if (why) mq_log_say(&self->log, self->exit_code ? MQ_ALERT : MQ_INFO, "stopping", "%s", why);
  mq_host_wake_at(self, 0);
}

void mq_host_fail(mq_host *self, const char *why) {
  self->exit_code = 1;
  mq_host_stop(self, why);
}

/* Outcomes are worth waiting for until the grace period ends. A mere goodbye is not. */
static void wind_down(mq_host *self) {
  mq_dispatch_give_back(self);
  for (mq_child *child = self->children; child; child = child->next) mq_child_retire(child);
  bool is_over = mq_host_is_due(self, self->grace_ends);
  if (is_over && mq_dispatch_load(self).running) mq_watch_stop_all(self, MQ_RELEASE);
  if (is_over || mq_host_is_empty(self))
    self->give_up_at = fmin(self->give_up_at, self->now + LAST_WRITES);
}

/* A claim that was on its way may bring tasks after the goodbye was sent. */
static bool has_finished(mq_host *self) {
  if (!self->is_stopping || self->children) return false;
  return (self->lease.has_left && mq_host_is_empty(self)) || !self->lease.was_held ||
         mq_host_is_due(self, self->give_up_at);
}

static void advance(mq_host *self) {
  self->now = mq_now();
  self->wake_at = MQ_NEVER;
  mq_lease_check(self);
  if (self->is_stopping) wind_down(self);
  mq_loader_advance(self);
  mq_watch_advance(self);
  mq_dispatch_advance(self);
  mq_claimer_advance(self);
  mq_recorder_advance(self);
  mq_listener_advance(self);
  mq_lease_advance(self);
  mq_watch_schedule(self);
}

static void report_health(mq_host *self) {
  mq_load load = mq_dispatch_load(self);
  self->health.serves_until = mq_host_is_serving(self) ? self->lease.ends : 0;
  self->health.running = load.running;
  self->health.waiting = load.waiting;
  self->health.unwritten = mq_recorder_unwritten(&self->recorder);
}

static void on_timer(uv_timer_t *timer) {
  (void)timer;
}

static void before_sleep(uv_prepare_t *prepare) {
  mq_host *self = prepare->data;
  self->is_advancing = true;
  advance(self);
  self->is_advancing = false;
  if (has_finished(self)) uv_stop(&self->loop);
  if (self->health.daemon) report_health(self);
  mq_log_flush(&self->log);
  uv_update_time(&self->loop);
  uv_timer_start(&self->timer, on_timer,
                 (uint64_t)ceil(fmin(fmax(self->wake_at - mq_now(), 0), 60) * 1000), 0);
}

static void on_signal(uv_signal_t *handle, int signal_number) {
  mq_host *self = handle->data;
  if (signal_number == SIGHUP)
    self->loader.is_wanted = true;
  else if (self->is_stopping)
    self->grace_ends = 0;
  else
    mq_host_stop(self, "running tasks may finish; a second signal releases them");
}

static void start_links(mq_host *self) {
  const mq_settings *settings = self->settings;
  mq_link link = {.host = self,
                  .conninfo = settings->database,
                  .timeout = fmin(fmax(settings->lease * 2 / 3, 5), 30),
                  .longest_pause = fmin(settings->lease / 15, 5)};
  self->lease.link = self->listener.link = self->claimer.link = self->recorder.link = link;
  self->lease.link.name = "lease";
  self->lease.link.timeout = fmin(fmax(settings->lease / 4, 1), 30);
  self->lease.margin = fmin(settings->lease / 10, 1);
  self->listener.link.name = "listener";
  self->listener.link.conninfo = settings->listen_database;
  self->listener.link.on_notification = mq_listener_notified;
  self->claimer.link.name = "claims";
  self->claimer.token = settings->id;
  self->recorder.link.name = "outcomes";
  self->recorder.link.judges_errors = true;
}

static void start_handles(mq_host *self) {
  static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
  uv_timer_init(&self->loop, &self->timer);
  uv_prepare_init(&self->loop, &self->before_sleep);
  self->before_sleep.data = self;
  uv_prepare_start(&self->before_sleep, before_sleep);
  for (int i = 0; i < 3; i++) {
    uv_signal_init(&self->loop, &self->signals[i]);
    self->signals[i].data = self;
    uv_signal_start(&self->signals[i], on_signal, numbers[i]);
  }
}

static void start_health(mq_host *self) {
  const char *host = self->settings->health_host;
  const char *port = self->settings->health_port;
  const char *problem = mq_health_start(&self->health, host, port);
  self->health.slots = self->settings->concurrency;
  if (problem) {
    mq_log_say(&self->log, MQ_ALERT, "exiting", "--health cannot listen on %s:%s: %s", host, port,
               problem);
    mq_host_fail(self, NULL);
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
  int unwritten = mq_recorder_unwritten(&self->recorder);
  if (unwritten)
    mq_log_say(&self->log, MQ_ALERT, "stopped",
               "%d outcomes could not be written, so their tasks will run again", unwritten);
  else if (self->lease.was_held)
    mq_log_say(&self->log, MQ_INFO, "stopped", "every outcome is written");
  self->exit_code |= unwritten > 0;
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  mq_link *links[] = {&self->lease.link, &self->listener.link, &self->claimer.link,
                      &self->recorder.link};
  for (int i = 0; i < 4; i++) mq_link_close(links[i]);
  mq_jobs *lists[] = {&self->ready, &self->recorder.outcomes, &self->recorder.writing,
                      &self->recorder.refused};
  for (int i = 0; i < 4; i++) mq_jobs_free(lists[i]);
  mq_handlers_release(self->handlers);
  mq_handlers_release(self->loader.candidate);
  mq_buffer_free(&self->claimer.levels);
  uv_walk(&self->loop, close_handle, NULL);
  uv_run(&self->loop, UV_RUN_DEFAULT);
  uv_loop_close(&self->loop);
}

static void run(mq_host *self) {
  int status = uv_loop_init(&self->loop);
  if (status != 0) {
    mq_host_fail(self, uv_strerror(status));
    return;
  }
  start_links(self);
  start_handles(self);
  self->loader.is_wanted = true;
  if (self->settings->health_host) start_health(self);
  uv_run(&self->loop, UV_RUN_DEFAULT);
  mq_health_stop(&self->health);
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
