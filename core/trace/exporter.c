#include "trace/exporter.h"
#include "base/clock.h"
#include "base/thread.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A request stays well below 1 MB, which is the most that nginx accepts by default. */
enum { FULL_PARCEL = 512 << 10, MOST_QUEUED = 8 << 20, MOST_TRIES = 5 };

/* All in seconds. */
static const double FIRST_PAUSE = 0.5, LONGEST_PAUSE = 30, FLUSH_TIME = 2, REPORT_EVERY = 60;

static const char BEFORE_RESOURCE[] = "{\"resourceSpans\":[{\"resource\":";
static const char BEFORE_SPANS[] =
    ",\"scopeSpans\":[{\"scope\":{\"name\":\"moonq\",\"version\":\"" MQ_VERSION "\"},\"spans\":[";
static const char AFTER_SPANS[] = "]}]}]}";

/* The body of one request. */
typedef struct mq_parcel {
  struct mq_parcel *next;
  double due_at;
  long spans;
  size_t span_bytes;
  size_t room; /* for more spans */
  size_t length;
  char body[];
} mq_parcel;

static void append(mq_parcel *parcel, mq_slice bytes) {
  memcpy(parcel->body + parcel->length, bytes.data, bytes.length);
  parcel->length += bytes.length;
}

/* Adds an empty parcel to the queue, unless memory has run out. */
static mq_parcel *add_parcel(mq_exporter *self, size_t room) {
  size_t wrapping =
      sizeof BEFORE_RESOURCE + self->resource.length + sizeof BEFORE_SPANS + sizeof AFTER_SPANS;
  mq_parcel *parcel = malloc(sizeof *parcel + wrapping + room);
  if (!parcel) return NULL;
  *parcel = (mq_parcel){.due_at = mq_now() + self->delay, .room = room};
  append(parcel, mq_slice_of(BEFORE_RESOURCE));
  append(parcel, self->resource);
  append(parcel, mq_slice_of(BEFORE_SPANS));
  *(self->last ? &self->last->next : &self->first) = parcel;
  self->last = parcel;
  pthread_cond_broadcast(&self->has_changed);
  return parcel;
}

static mq_parcel *take_parcel(mq_exporter *self) {
  mq_parcel *parcel = self->first;
  self->first = parcel->next;
  if (!self->first) self->last = NULL;
  return parcel;
}

static bool enqueue(mq_exporter *self, mq_slice span) {
  size_t size = span.length + 1; /* with a comma */
  if (!span.data || self->bytes + size > MOST_QUEUED) return false;
  mq_parcel *parcel = self->last;
  if (!parcel || parcel->room < size)
    parcel = add_parcel(self, size > FULL_PARCEL ? size : FULL_PARCEL);
  if (!parcel) return false;
  if (parcel->spans++ > 0) append(parcel, mq_slice_of(","));
  append(parcel, span);
  parcel->room -= size;
  parcel->span_bytes += size;
  self->bytes += size;
  return true;
}

static void count_dropped(mq_exporter *self, long spans) {
  if (spans > 0) memcpy(self->cause, self->problem, sizeof self->cause);
  self->dropped += (uint64_t)spans;
}

void mq_exporter_add(mq_exporter *self, mq_slice span) {
  if (!self->is_open) return;
  pthread_mutex_lock(&self->lock);
  if (!enqueue(self, span)) count_dropped(self, 1);
  pthread_mutex_unlock(&self->lock);
}

/* Gives up the lock until something changes, or until that time. Returns false once it has come. */
static bool wait_until(mq_exporter *self, double when) {
  double left = when - mq_now();
  if (left <= 0) return false;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  struct timespec deadline = mq_timespec((double)now.tv_sec + (double)now.tv_nsec * 1e-9 + left);
  pthread_cond_timedwait(&self->has_changed, &self->lock, &deadline);
  return true;
}

static bool is_success(mq_receipt receipt) {
  return receipt.status >= 200 && receipt.status < 300;
}

/* OTLP forbids trying again after any other status. */
static bool is_transient(mq_receipt receipt) {
  return receipt.status == 0 || receipt.status == 429 ||
         (receipt.status >= 502 && receipt.status <= 504);
}

static void note_problem(mq_exporter *self, mq_receipt receipt) {
  char *text = self->problem;
  if (receipt.status == 0)
    (void)snprintf(text, MQ_PROBLEM_SIZE, "the collector did not answer: %s", receipt.problem);
  else if (!is_success(receipt))
    (void)snprintf(text, MQ_PROBLEM_SIZE, "the collector answered with status %ld", receipt.status);
  else
    (void)snprintf(text, MQ_PROBLEM_SIZE, "%s",
                   receipt.rejected ? "the collector refused them" : "");
}

static mq_receipt post(mq_exporter *self, const mq_parcel *parcel) {
  pthread_mutex_unlock(&self->lock);
  mq_receipt receipt = self->courier->post(self->courier, (mq_slice){parcel->body, parcel->length});
  pthread_mutex_lock(&self->lock);
  note_problem(self, receipt);
  return receipt;
}

/* The pause doubles with each try. The clock's microseconds spread it, so that hosts which failed
 * together don't come back together. */
static void pause_after(mq_exporter *self, int tries, double retry_after) {
  double spread = 0.5 + fmod(mq_now() * 1000, 1);
  double pause = fmax(FIRST_PAUSE * (1 << (tries - 1)) * spread, retry_after);
  double resume_at = mq_now() + fmin(pause, LONGEST_PAUSE);
  while (!self->is_flushing && !self->is_closing && wait_until(self, resume_at)) continue;
}

/* Returns how many of its spans the collector has taken. */
static long deliver(mq_exporter *self, mq_parcel *parcel) {
  append(parcel, mq_slice_of(AFTER_SPANS));
  for (int tries = 1; !self->is_closing; tries++) {
    bool is_last_try = tries == MOST_TRIES || self->is_flushing;
    mq_receipt receipt = post(self, parcel);
    if (is_success(receipt)) {
      self->is_stuck = false;
      return receipt.rejected < parcel->spans ? parcel->spans - receipt.rejected : 0;
    }
    if (is_last_try || !is_transient(receipt)) break;
    pause_after(self, tries, receipt.retry_after);
  }
  return 0;
}

static double due_at(const mq_exporter *self) {
  if (!self->first) return MQ_NEVER;
  bool is_full = self->first != self->last;
  return is_full || self->is_flushing || self->is_closing ? 0 : self->first->due_at;
}

static void *send_parcels(void *exporter) {
  mq_exporter *self = exporter;
  pthread_mutex_lock(&self->lock);
  while (self->first || !self->is_closing) {
    if (wait_until(self, due_at(self)) || !self->first) continue;
    mq_parcel *parcel = take_parcel(self);
    long taken = deliver(self, parcel);
    self->sent += (uint64_t)taken;
    count_dropped(self, parcel->spans - taken);
    self->bytes -= parcel->span_bytes;
    free(parcel);
    pthread_cond_broadcast(&self->has_changed);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

int mq_exporter_open(mq_exporter *self) {
  pthread_condattr_t steady;
  pthread_condattr_init(&steady);
  pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
  pthread_cond_init(&self->has_changed, &steady);
  pthread_condattr_destroy(&steady);
  pthread_mutex_init(&self->lock, NULL);
  int problem = mq_start_thread(&self->thread, send_parcels, self);
  self->is_open = problem == 0;
  return problem;
}

/* A program may call `q:work` again and again. It waits for a collector that hangs only once. */
void mq_exporter_flush(mq_exporter *self) {
  if (!self->is_open) return;
  pthread_mutex_lock(&self->lock);
  double deadline = self->is_stuck ? 0 : mq_now() + FLUSH_TIME;
  self->is_flushing = true;
  pthread_cond_broadcast(&self->has_changed);
  while (self->bytes > 0 && wait_until(self, deadline)) continue;
  self->is_flushing = false;
  self->is_stuck |= self->bytes > 0;
  pthread_mutex_unlock(&self->lock);
}

void mq_exporter_close(mq_exporter *self) {
  if (!self->is_open) return;
  mq_exporter_flush(self);
  pthread_mutex_lock(&self->lock);
  self->is_closing = true;
  pthread_cond_broadcast(&self->has_changed);
  pthread_mutex_unlock(&self->lock);
  self->courier->dismiss(self->courier);
  pthread_join(self->thread, NULL);
  self->is_open = false;
}

bool mq_exporter_report(mq_exporter *self, char text[MQ_REPORT_SIZE]) {
  uint64_t count = self->dropped - self->reported;
  if (count == 0 || (self->is_open && mq_now() < self->report_at)) return false;
  self->reported += count;
  self->report_at = mq_now() + REPORT_EVERY;
  pthread_mutex_lock(&self->lock);
  (void)snprintf(text, MQ_REPORT_SIZE, "dropped %" PRIu64 " %s, as %s", count,
                 count == 1 ? "span" : "spans",
                 self->cause[0] ? self->cause : "the collector did not keep up");
  pthread_mutex_unlock(&self->lock);
  return true;
}
