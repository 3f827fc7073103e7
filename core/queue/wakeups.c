#include "queue/wakeups.h"

#include <assert.h>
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

/* A crowd is this many arrivals within this many seconds. Below that rate a poll would gather too
 * few tasks to be worth their wait. The leader polls for at least the rest of the window, so
 * producers never notify it much faster than this, even of tasks that it can't claim. */
static const double CROWD = 30, CROWD_WINDOW = 0.1;

/* Seconds between polls. They go on while each few bring more than one task apiece. A chain of
 * tasks, of which each enqueues the next, brings just one, and would only be slowed. */
static const double POLL_EVERY = MQ_CLAIM_SPACING, JUDGE_POLLS_EVERY = 2 * POLL_EVERY;

/* An overlap is a notification that comes before the last one's claim has been answered. It shows
 * that a wait would gather tasks, which a rate doesn't: a chain has none, however quick it is.
 * Their count fades over this many seconds. It reaches the threshold at about 60 tasks a second. */
static const double OVERLAPS_FADE = 0.5, ENOUGH_OVERLAPS = 4, MOST_OVERLAPS = 12;

/* Seconds within which the next leader takes over the polling of one that has stepped down. */
static const double HANDOVER = 3 * DEFERENCE;

/* The state */

static bool leads(const mq_wakeups *self) {
  return self->state == MQ_RAISING || self->state == MQ_LEADING || self->state == MQ_POLLING;
}

static bool may_follow(mq_wakeup_state state, mq_wakeup_state next) {
  enum { ANY_LEADER = 1 << MQ_RAISING | 1 << MQ_LEADING | 1 << MQ_POLLING };
  static const int successors[] = {
      [MQ_UNARMED] = 1 << MQ_FOLLOWING | ANY_LEADER, /* by the reply to `_arm` */
      [MQ_FOLLOWING] = ANY_LEADER,                   /* likewise, once the lead is vacant */
      [MQ_RAISING] = 1 << MQ_UNARMED | ANY_LEADER,   /* a leader never follows: it steps down */
      [MQ_LEADING] = 1 << MQ_UNARMED | ANY_LEADER,
      [MQ_POLLING] = 1 << MQ_UNARMED | ANY_LEADER};
  return next == state || successors[state] & 1 << next;
}

static void enter(mq_wakeups *self, mq_wakeup_state next, double now) {
  assert(may_follow(self->state, next));
  if (next == self->state) return;
  self->state = next;
  if (next == MQ_UNARMED) {
    mq_buffer_free(&self->locks);
    self->was_woken = false;
    self->busy_since = 0;
  } else if (next == MQ_POLLING) {
    self->was_woken = true;
    self->gathered = (mq_tally){.since = now};
  }
  self->polls_pay = false;
}

/* Crowds */

static void count_arrivals(mq_wakeups *self, uint64_t count, double now) {
  if (now - self->arrivals.since > CROWD_WINDOW) self->arrivals = (mq_tally){.since = now};
  self->arrivals.count += count;
  if ((double)self->arrivals.count >= CROWD)
    self->crowded_until = fmax(self->crowded_until, self->arrivals.since + CROWD_WINDOW);
}

/* Takes in what has been claimed since the last call. Producers that keep a flag from being raised
 * don't notify, so then only the claims show that they are a crowd. */
static void count_claimed(mq_wakeups *self, uint64_t claimed, double now) {
  uint64_t count = claimed - self->claimed;
  self->claimed = claimed;
  if (count == 0) return;
  self->kept_out_since = 0;
  if (self->state == MQ_RAISING) count_arrivals(self, count, now);
  if (self->state == MQ_POLLING) self->gathered.count += count;
}

/* Counts a notification of a task that it serves. Returns whether its claim may wait for others. */
static bool may_put_off(mq_wakeups *self, double now) {
  self->overlaps *= exp((self->notified_at - now) / OVERLAPS_FADE);
  if (self->claimed_at < self->notified_at)
    self->overlaps = fmin(self->overlaps + 1, MOST_OVERLAPS);
  self->notified_at = now;
  bool may_wait = self->overlaps >= ENOUGH_OVERLAPS && !self->is_hurried;
  self->is_hurried = false;
  if (may_wait) self->put_off_at = now;
  return may_wait;
}

/* Polls are judged only by claims that have been answered, so a slow one doesn't end them. */
static bool should_poll(mq_wakeups *self, double now) {
  bool is_crowded = now < self->crowded_until;
  if (self->state != MQ_POLLING) return is_crowded;
  double span = self->claimed_at - self->gathered.since;
  if (span < JUDGE_POLLS_EVERY) return true;
  self->polls_pay = (double)self->gathered.count > span / POLL_EVERY;
  if (!self->polls_pay && !is_crowded) return false;
  self->gathered = (mq_tally){.since = self->claimed_at};
  return true;
}

double mq_wakeups_poll_at(const mq_wakeups *self, double claimed_at) {
  return self->state == MQ_POLLING ? claimed_at + POLL_EVERY : MQ_NEVER;
}

/* Notifications. sql/functions/waking/waking.sql lists their payloads. */

typedef enum { NO_CLAIM, CLAIM_SOON, CLAIM_NOW } answer;

static bool contains(const mq_buffer *numbers, long number) {
  for (mq_slice rest = mq_binary_array(mq_buffer_slice(numbers)); rest.length;)
    if (mq_binary_integer(mq_binary_item(&rest)) == number) return true;
  return false;
}

static bool serves(const mq_buffer *hashes, long hash) {
  return hash == 0 || !hashes->data || contains(hashes, hash);
}

/* `locks` lists those that a leader has given up. No lock's key is 0. */
static void note_vacancy(mq_wakeups *self, const char *locks, double now) {
  char *rest = NULL;
  for (long lock; (lock = strtol(locks, &rest, 10)) != 0; locks = rest) {
    if (!contains(&self->lacking, lock)) continue;
    if (self->state == MQ_LEADING) enter(self, MQ_RAISING, now);
    self->arm_at = now;
    return;
  }
}

/* Flags are by type, so a task of another queue is one more notification that they have cost. */
static answer note_task(mq_wakeups *self, const char *hashes, double now) {
  char *queue = NULL;
  if (!serves(&self->types, strtol(hashes, &queue, 10))) return NO_CLAIM;
  count_arrivals(self, 1, now);
  bool is_notified = self->state == MQ_RAISING || self->state == MQ_LEADING;
  if (!is_notified || !serves(&self->queues, strtol(queue, NULL, 10))) return NO_CLAIM;
  self->was_woken = true;
  return may_put_off(self, now) ? CLAIM_SOON : CLAIM_NOW;
}

/* Somebody waits for a task. Its own notification may have been put off already, or may be next. */
static answer note_awaited(mq_wakeups *self, double now) {
  self->is_hurried = true;
  bool has_put_off = now < self->put_off_at + POLL_EVERY;
  return self->state == MQ_POLLING || has_put_off ? CLAIM_NOW : NO_CLAIM;
}

/* What follows the word, if the payload begins with it. */
static const char *after(const char *payload, const char *word) {
  return strncmp(payload, word, strlen(word)) == 0 ? payload + strlen(word) : NULL;
}

static answer note(mq_wakeups *self, const char *payload, double now) {
  const char *rest = NULL;
  if ((rest = after(payload, "vacancy "))) {
    note_vacancy(self, rest, now);
    return NO_CLAIM;
  }
  if ((rest = after(payload, "backlog "))) {
    note_vacancy(self, rest, now);
    return CLAIM_NOW;
  }
  if (after(payload, "crowded")) {
    self->crowded_until = fmax(self->crowded_until, now + HANDOVER);
    return NO_CLAIM;
  }
  if ((rest = after(payload, "held "))) {
    if (self->held) mq_buffer_add(self->held, rest, strlen(rest) + 1);
    return NO_CLAIM;
  }
  if ((rest = after(payload, "watched "))) {
    if (self->watched) mq_watched_add(self->watched, rest);
    return note_awaited(self, now);
  }
  return after(payload, "awaited") ? note_awaited(self, now) : note_task(self, payload, now);
}

void mq_wakeups_note(mq_wakeups *self, const char *payload, double now) {
  answer claim = note(self, payload, now);
  self->has_work |= claim == CLAIM_NOW;
  self->has_plain_work |= claim == CLAIM_SOON;
}

void mq_wakeups_read(mq_wakeups *self, PGconn *pg) {
  for (PGnotify *next; (next = PQnotifies(pg)); PQfreemem(next)) {
    if (!self) continue;
    self->has_news = true;
    if (!strcmp(next->relname, "moonq_stop"))
      self->has_cancels = true;
    else if (strcmp(next->relname, "moonq_wake") != 0)
      self->has_other = true;
    else if (next->be_pid == self->outcome_backend)
      self->has_echo |= note(self, next->extra, mq_now()) != NO_CLAIM;
    else
      mq_wakeups_note(self, next->extra, mq_now());
  }
}

/* Taking and giving up locks */

static void keep(mq_buffer *buffer, const mq_reply *reply, const char *column) {
  mq_buffer_free(buffer);
  mq_buffer_set(buffer, mq_reply_column(reply, column));
}

static double pause_before_arming(mq_wakeups *self, bool is_kept_out, double now) {
  if (!is_kept_out) {
    self->kept_out_since = 0;
    return self->lacking.data ? ARM_IF_LACKING : MQ_NEVER;
  }
  if (self->kept_out_since == 0) self->kept_out_since = now;
  return fmin(fmax((now - self->kept_out_since) * PAUSE_SHARE, SHORTEST_PAUSE), LONGEST_PAUSE);
}

/* Whatever committed while a flag was down did not notify, so a leader looks once more. */
static void on_armed(void *wakeups, const mq_reply *reply) {
  mq_wakeups *self = wakeups;
  if (reply->error) return;
  double now = mq_now();
  keep(&self->locks, reply, "locks");
  keep(&self->lacking, reply, "lacking");
  keep(&self->types, reply, "type_hashes");
  keep(&self->queues, reply, "queue_hashes");
  bool is_kept_out = mq_reply_integer(reply, "is_kept_out");
  self->arm_at = now + pause_before_arming(self, is_kept_out, now);
  if (!self->locks.data) {
    enter(self, MQ_FOLLOWING, now);
  } else if (mq_reply_integer(reply, "polls")) {
    enter(self, MQ_POLLING, now);
  } else {
    self->has_work |= self->state != MQ_LEADING || mq_reply_integer(reply, "has_gained");
    enter(self, is_kept_out ? MQ_RAISING : MQ_LEADING, now);
  }
}

static void arm(mq_wakeups *self, const mq_worker *worker, bool polls, mq_request *request) {
  request->callback = (mq_callback){on_armed, self};
  request->uses_no_table = true;
  mq_add_statement(request, "select *, $4 as polls from moonq._arm($1, $2, $3, $4)");
  mq_add_bytes(request, mq_buffer_slice(&worker->types));
  mq_add_bytes(request, mq_buffer_slice(&worker->queues));
  mq_add_bytes(request, mq_buffer_slice(&self->locks));
  mq_add_boolean(request, polls);
}

/* Its deference counts from the reply, which is when the other workers hear of the vacancy. */
static void on_disarmed(void *wakeups, const mq_reply *reply) {
  if (!reply->error) ((mq_wakeups *)wakeups)->arm_at = mq_now();
}

void mq_wakeups_disarm(mq_wakeups *self, bool has_backlog, mq_request *request) {
  if (!leads(self)) return;
  request->callback = (mq_callback){on_disarmed, self};
  request->uses_no_table = true;
  mq_add_statement(request, "select moonq._disarm($1, $2, $3)");
  mq_add_bytes(request, mq_buffer_slice(&self->locks));
  mq_add_boolean(request, has_backlog);
  mq_add_boolean(request, self->polls_pay);
  enter(self, MQ_UNARMED, mq_now());
}

static bool should_step_down(mq_wakeups *self, mq_readiness readiness, mq_alarm *alarm) {
  if (self->is_outdated) return true;
  if (readiness.is_idle && !(readiness.load > 0 && self->was_woken)) {
    self->busy_since = 0;
    return false;
  }
  if (self->busy_since == 0) self->busy_since = alarm->now;
  double patience = readiness.is_idle ? DISARM_IF_AT_WORK : DISARM_IF_FULL;
  return mq_is_due(alarm, self->busy_since + patience);
}

void mq_wakeups_advance(mq_wakeups *self, const mq_worker *worker, mq_readiness readiness,
                        mq_alarm *alarm, mq_request *request) {
  self->claimed_at = readiness.claimed_at;
  count_claimed(self, readiness.claimed, alarm->now);
  if (leads(self) && should_step_down(self, readiness, alarm)) {
    mq_wakeups_disarm(self, readiness.has_backlog, request);
    return;
  }
  if (self->is_outdated) self->arm_at = 0;
  self->is_outdated = false;
  bool polls = should_poll(self, alarm->now);
  bool has_wrong_flags = leads(self) && polls != (self->state == MQ_POLLING);
  if (has_wrong_flags ||
      (readiness.is_idle && mq_is_due(alarm, self->arm_at + readiness.load * DEFERENCE)))
    arm(self, worker, polls, request);
}

void mq_wakeups_keep_lead(mq_wakeups *self) {
  if (leads(self)) self->arm_at = fmin(self->arm_at, mq_now());
}

mq_wakeups mq_wakeups_new(bool *out_of_memory) {
  mq_buffer empty = {.out_of_memory = out_of_memory};
  return (mq_wakeups){
      .state = MQ_UNARMED, .locks = empty, .lacking = empty, .types = empty, .queues = empty};
}

void mq_wakeups_reset(mq_wakeups *self) {
  mq_watched *watched = self->watched;
  mq_buffer *held = self->held;
  mq_buffer_free(&self->locks);
  mq_buffer_free(&self->lacking);
  mq_buffer_free(&self->types);
  mq_buffer_free(&self->queues);
  *self = mq_wakeups_new(self->locks.out_of_memory);
  self->watched = watched;
  self->held = held;
}
