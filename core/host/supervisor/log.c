#include "host/supervisor/log.h"
#include "base/clock.h"
#include "base/thread.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_QUEUED = 8 << 20, CLOSE_SECONDS = 3, LONGEST_FAILURE = 1024, MEMORY_SECONDS = 3600 };

static void write_all(mq_slice rest) {
  while (rest.length) {
    ssize_t written = write(STDERR_FILENO, rest.data, rest.length);
    if (written < 0 && errno != EAGAIN) return;
    if (written < 0) poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
    mq_slice_take(&rest, written > 0 ? (size_t)written : 0);
  }
}

static void *write_lines(void *log) {
  mq_log *self = log;
  for (bool closing = false; !closing;) {
    pthread_mutex_lock(&self->lock);
    while (!self->queued.length && !self->closing) pthread_cond_wait(&self->has_work, &self->lock);
    mq_buffer lines = self->queued;
    self->queued = (mq_buffer){0};
    closing = self->closing;
    pthread_mutex_unlock(&self->lock);
    write_all(mq_buffer_slice(&lines));
    mq_buffer_free(&lines);
  }
  return NULL;
}

bool mq_log_open(mq_log *self, bool is_json) {
  *self = (mq_log){
      .is_json = is_json, .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
  return mq_start_thread(&self->thread, write_lines, self) == 0;
}

/* This runs for every task, where printf would be a tenth of the supervisor's work. */
static void add_digits(mq_buffer *out, uint64_t number, size_t width) {
  char digits[20];
  size_t count = 0;
  for (; number || count < width; number /= 10)
    digits[sizeof digits - ++count] = (char)('0' + number % 10);
  mq_buffer_add(out, digits + sizeof digits - count, count);
}

static void add_time(mq_log *self) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (now.tv_sec != self->second) {
    self->second = now.tv_sec;
    (void)strftime(self->second_text, sizeof self->second_text, "%Y-%m-%dT%H:%M:%S.",
                   gmtime_r(&now.tv_sec, &(struct tm){0}));
  }
  mq_buffer_add_text(&self->lines, self->second_text);
  add_digits(&self->lines, (uint64_t)now.tv_nsec / 1000000, 3);
}

void mq_log_begin(mq_log *self, mq_level level, const char *event) {
  static const char *const levels[][2] = {{"Z info  ", "Z\",\"level\":\"info\",\"event\":\""},
                                          {"Z warn  ", "Z\",\"level\":\"warn\",\"event\":\""},
                                          {"Z error ", "Z\",\"level\":\"error\",\"event\":\""}};
  if (self->is_json) mq_buffer_add_text(&self->lines, "{\"time\":\"");
  add_time(self);
  mq_buffer_add_text(&self->lines, levels[level][self->is_json]);
  mq_buffer_add_text(&self->lines, event);
  mq_buffer_add(&self->lines, "\"", self->is_json);
}

static void add_name(mq_log *self, const char *name) {
  mq_buffer_add_text(&self->lines, self->is_json ? ",\"" : " ");
  mq_buffer_add_text(&self->lines, name);
  mq_buffer_add_text(&self->lines, self->is_json ? "\":" : "=");
}

void mq_log_text(mq_log *self, const char *name, mq_slice text) {
  add_name(self, name);
  mq_buffer_add_escaped(&self->lines, text,
                        self->is_json || !text.length || memchr(text.data, ' ', text.length));
}

void mq_log_integer(mq_log *self, const char *name, uint64_t number) {
  add_name(self, name);
  add_digits(&self->lines, number, 1);
}

void mq_log_seconds(mq_log *self, const char *name, double seconds) {
  uint64_t milliseconds = (uint64_t)(fmin(fmax(seconds, 0), 1e12) * 1000 + 0.5);
  mq_log_integer(self, name, milliseconds / 1000);
  mq_buffer_add_text(&self->lines, ".");
  add_digits(&self->lines, milliseconds % 1000, 3);
  mq_buffer_add(&self->lines, "s", !self->is_json);
}

void mq_log_end(mq_log *self, mq_slice message) {
  if (message.data) {
    mq_buffer_add_text(&self->lines, self->is_json ? ",\"message\":" : ": ");
    mq_buffer_add_escaped(&self->lines, message, self->is_json);
  }
  mq_buffer_add_text(&self->lines, self->is_json ? "}\n" : "\n");
}

void mq_log_trace(mq_log *self, const mq_task *task) {
  if (task->trace_id[0])
    mq_log_text(self, "trace_id", (mq_slice){task->trace_id, sizeof task->trace_id});
}

void mq_log_task(mq_log *self, mq_level level, const char *event, const mq_task *task) {
  char id[MQ_UUID_TEXT_SIZE];
  mq_log_begin(self, level, event);
  mq_log_text(self, "type", task->row.type);
  mq_log_text(self, "id", (mq_slice){mq_uuid_text(id, task->row.id), sizeof id - 1});
  mq_log_integer(self, "attempt", (uint64_t)task->row.attempt);
  mq_log_trace(self, task);
  if (!task->row.meta.data) return;
  add_name(self, "meta");
  mq_buffer_add_escaped(&self->lines, task->row.meta, false); /* JSON stays JSON */
}

static const char *event_of(const mq_task *task) {
  mq_verdict verdict = task->outcome.verdict;
  bool is_free = verdict == MQ_COLLATERAL || task->outcome.batch_limit;
  bool is_last = task->row.attempt >= task->row.max_attempts && !is_free;
  if (task->outcome.is_fenced) return "discarded";
  if (mq_is_failure(verdict)) return is_last || verdict == MQ_FAIL ? "failed" : "retrying";
  if (verdict == MQ_AWAIT || verdict == MQ_SIGNAL) return "waiting";
  return verdict == MQ_SNOOZE ? "snoozed" : verdict == MQ_RELEASE ? "released" : "done";
}

void mq_log_outcome(mq_log *self, const mq_task *task) {
  const mq_outcome *outcome = &task->outcome;
  bool is_failure = mq_is_failure(outcome->verdict);
  mq_slice message = is_failure ? mq_buffer_slice(&outcome->text) : (mq_slice){0};
  if (message.length > LONGEST_FAILURE) message.length = LONGEST_FAILURE;
  if (outcome->is_fenced)
    message = mq_slice_of("it was cancelled or taken over, so this attempt changed nothing");
  mq_log_task(self, is_failure || outcome->is_fenced ? MQ_WARN : MQ_INFO, event_of(task), task);
  mq_verdict kind = mq_failure_kind(outcome->verdict);
  if (is_failure) mq_log_text(self, "kind", mq_slice_of(mq_verdict_names[kind]));
  if (!isnan(task->took)) mq_log_seconds(self, "took", task->took);
  mq_log_end(self, message);
}

void mq_log_say(mq_log *self, mq_level level, const char *event, const char *format, ...) {
  char message[4096];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  mq_log_begin(self, level, event);
  mq_log_end(self, mq_slice_of(message));
}

/* It takes the place of the stalest problem if there is no room. */
bool mq_log_is_news(mq_log *self, mq_slice problem) {
  uint64_t hash = 1;
  for (const char *at = problem.data; at < problem.data + problem.length; at++)
    if (!isdigit((unsigned char)*at)) hash = hash * 31 + (unsigned char)*at;
  int place = 0;
  for (int i = 0; i < MQ_REMEMBERED && self->problems[place].hash != hash; i++)
    if (self->problems[i].hash == hash || self->problems[i].met_at < self->problems[place].met_at)
      place = i;
  bool is_new = self->problems[place].hash != hash ||
                mq_now() > self->problems[place].met_at + MEMORY_SECONDS;
  self->problems[place].hash = hash;
  self->problems[place].met_at = mq_now();
  return is_new;
}

void mq_log_once(mq_log *self, const char *event, const char *format, ...) {
  char message[4096];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (mq_log_is_news(self, mq_slice_of(message))) mq_log_say(self, MQ_WARN, event, "%s", message);
}

void mq_log_flush(mq_log *self) {
  if (!self->lines.length) return;
  pthread_mutex_lock(&self->lock);
  if (self->queued.length > MOST_QUEUED) {
    for (size_t i = 0; i < self->lines.length; i++) self->dropped += self->lines.data[i] == '\n';
  } else {
    if (self->dropped)
      mq_log_say(self, MQ_WARN, "dropped", "%zu log lines, which stderr did not take in time",
                 self->dropped);
    self->dropped = 0;
    mq_buffer_add(&self->queued, self->lines.data, self->lines.length);
  }
  pthread_mutex_unlock(&self->lock);
  pthread_cond_signal(&self->has_work);
  mq_buffer_drop(&self->lines, self->lines.length);
}

void mq_log_close(mq_log *self, int exit_code) {
  mq_log_flush(self);
  pthread_mutex_lock(&self->lock);
  self->closing = true;
  pthread_mutex_unlock(&self->lock);
  pthread_cond_signal(&self->has_work);
  struct timespec deadline = {.tv_sec = time(NULL) + CLOSE_SECONDS};
  if (pthread_timedjoin_np(self->thread, NULL, &deadline) != 0) _exit(exit_code);
  mq_buffer_free(&self->lines);
}
