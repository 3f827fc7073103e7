#include "queue/wakeups.h"

#include <stdlib.h>

/* Seconds. A worker that dies gives up its locks without a word, so the others keep asking. */
static const double ARM_IF_LACKING = 1;

/* Seconds until a leader steps down: if it can't take a task, and if it only has some running. */
static const double DISARM_IF_FULL = 0.005, DISARM_IF_AT_WORK = 0.1;

/* Seconds that a worker waits before it arms, times its load. So the idlest comes first. */
static const double DEFERENCE = 0.01;

/* A commit can hang, as on an absent standby. So the pause between tries for a lock is this share
 * of the time for which they have been fruitless. */
static const double PAUSE_SHARE = 0.25, SHORTEST_PAUSE = 0.002, LONGEST_PAUSE = 0.25;

/* When producers notify faster than FLOOD in a FLOOD_WINDOW, polling is cheaper for everybody. */
static const double FLOOD = 50, FLOOD_WINDOW = 0.05, FLOOD_TIME = 0.25, FLOOD_POLL = 0.004;

static bool contains(const mq_buffer *numbers, long number) {
  for (mq_slice rest = mq_binary_array(mq_buffer_slice(numbers)); rest.length;)
    if (mq_binary_integer(mq_binary_item(&rest)) == number) return true;
  return false;
}

static bool serves(const mq_buffer *hashes, long hash) {
  return hash == 0 || !hashes->data || contains(hashes, hash);
}

/* `locks` lists those that a leader has given up. No lock's key is 0. */
static void note_vacancy(mq_wakeups *self, char *locks, double now) {
  for (long lock; (lock = strtol(locks, &locks, 10)) != 0;) {
    if (!contains(&self->lacking, lock)) continue;
    self->is_armed = false;
    self->arm_at = now;
    return;
  }
}

void mq_wakeups_note(mq_wakeups *self, const char *payload) {
  double now = mq_now();
  if (now - self->counted_since > FLOOD_WINDOW) {
    self->counted_since = now;
    self->count = 0;
  }
  if (++self->count > FLOOD) self->flood_ends = now + FLOOD_TIME;

  bool is_backlog = strstr(payload, "backlog ") == payload;
  if (is_backlog || strstr(payload, "vacancy ") == payload) {
    self->has_work |= is_backlog;
    note_vacancy(self, strchrnul(payload, ' '), now);
    return;
  }
  char *queue = NULL;
  long type = strtol(payload, &queue, 10);
  if (self->locks.data && serves(&self->types, type) &&
      serves(&self->queues, strtol(queue, NULL, 10)))
    self->has_work = self->was_woken = true;
}

void mq_wakeups_read(mq_wakeups *self, PGconn *pg) {
  for (PGnotify *next; (next = PQnotifies(pg)); PQfreemem(next)) {
    if (!self) continue;
    if (!strcmp(next->relname, "moonq_wake"))
      mq_wakeups_note(self, next->extra);
    else if (!strcmp(next->relname, "moonq_stop"))
      self->has_cancels = true;
    else
      self->has_other = true;
  }
}

double mq_wakeups_poll_at(const mq_wakeups *self, double now) {
  return now < self->flood_ends ? now + FLOOD_POLL : MQ_NEVER;
}

static void keep(mq_buffer *buffer, const mq_reply *reply, const char *column) {
  mq_buffer_free(buffer);
  mq_buffer_set(buffer, mq_reply_column(reply, column));
}

/* Whatever committed before its flag was raised did not notify, so a leader looks once more. */
static void on_armed(void *wakeups, const mq_reply *reply) {
  mq_wakeups *self = wakeups;
  if (reply->error) return;
  bool has_gained = mq_reply_column(reply, "locks").length > self->locks.length;
  keep(&self->locks, reply, "locks");
  keep(&self->lacking, reply, "lacking");
  keep(&self->types, reply, "type_hashes");
  keep(&self->queues, reply, "queue_hashes");
  self->has_work |= has_gained || (self->locks.data && !self->is_armed);
  self->is_armed = !mq_reply_integer(reply, "is_kept_out");
  double now = mq_now();
  if (self->is_armed) {
    self->kept_out_since = 0;
    self->arm_at = self->lacking.data ? now + ARM_IF_LACKING : MQ_NEVER;
    return;
  }
  if (self->kept_out_since == 0) self->kept_out_since = now;
  self->arm_at =
      now + fmin(fmax((now - self->kept_out_since) * PAUSE_SHARE, SHORTEST_PAUSE), LONGEST_PAUSE);
}

static void on_disarmed(void *wakeups, const mq_reply *reply) {
  mq_wakeups *self = wakeups;
  if (reply->error) return;
  mq_buffer_free(&self->locks);
  self->is_armed = self->was_woken = false;
  self->busy_since = 0;
  self->arm_at = mq_now();
}

void mq_wakeups_disarm(mq_wakeups *self, bool has_backlog, mq_request *request) {
  if (!self->locks.data) return;
  request->callback = (mq_callback){on_disarmed, self};
  request->uses_no_table = true;
  mq_add_statement(request, "select moonq._disarm($1, $2)");
  mq_add_bytes(request, mq_buffer_slice(&self->locks));
  mq_add_boolean(request, has_backlog);
}

static bool should_step_down(mq_wakeups *self, mq_readiness readiness, mq_alarm *alarm) {
  if (self->is_outdated || alarm->now < self->flood_ends) return true;
  if (readiness.is_idle && !(readiness.load > 0 && self->was_woken)) {
    self->busy_since = 0;
    return false;
  }
  if (self->busy_since == 0) self->busy_since = alarm->now;
  double patience = readiness.is_idle ? DISARM_IF_AT_WORK : DISARM_IF_FULL;
  return mq_is_due(alarm, self->busy_since + patience);
}

void mq_wakeups_arm(mq_wakeups *self, const mq_worker *worker, mq_readiness readiness,
                    mq_alarm *alarm, mq_request *request) {
  if (readiness.claimed != self->claimed) self->kept_out_since = 0;
  self->claimed = readiness.claimed;
  if (self->locks.data && should_step_down(self, readiness, alarm)) {
    mq_wakeups_disarm(self, readiness.has_backlog, request);
    return;
  }
  if (self->is_outdated) self->arm_at = 0;
  self->is_outdated = false;
  if (!readiness.is_idle ||
      !mq_is_due(alarm, fmax(self->arm_at, self->flood_ends) + readiness.load * DEFERENCE))
    return;
  request->callback = (mq_callback){on_armed, self};
  request->uses_no_table = true;
  mq_add_statement(request, "select * from moonq._arm($1, $2, $3)");
  mq_add_bytes(request, mq_buffer_slice(&worker->types));
  mq_add_bytes(request, mq_buffer_slice(&worker->queues));
  mq_add_bytes(request, mq_buffer_slice(&self->locks));
}

void mq_wakeups_keep_lead(mq_wakeups *self) {
  if (self->locks.data) self->arm_at = fmin(self->arm_at, mq_now());
}

mq_wakeups mq_wakeups_new(bool *out_of_memory) {
  mq_buffer empty = {.out_of_memory = out_of_memory};
  return (mq_wakeups){.locks = empty, .lacking = empty, .types = empty, .queues = empty};
}

void mq_wakeups_reset(mq_wakeups *self) {
  mq_buffer_free(&self->locks);
  mq_buffer_free(&self->lacking);
  mq_buffer_free(&self->types);
  mq_buffer_free(&self->queues);
  *self = mq_wakeups_new(self->locks.out_of_memory);
}
