#include "queue/gathering.h"

#include <math.h>

/* Seconds between writes under load, and how many may come at once after a quiet moment. */
static const double WRITE_EVERY = 0.05, BURST = 4;

/* Seconds for which nothing gathers, after a watcher or a dependant that it did not know of. */
static const double WARY_TIME = 1;

/* A client that polls for one task before it enqueues the next gives no sign that it waits, except
 * that nothing gathers. So each vain wait in a row doubles the writes that need none, up to 256. */
enum { MOST_VAIN_WAITS = 8 };

/* The next task of its line waits for it, or its parent may. `no_prefetch` covers a task whose slot
 * in a limit others may want, and one that a crash before the write would cost its last chance. */
bool mq_gathering_is_awaited(const mq_gathering *self, const mq_task *task) {
  const mq_task_row *row = &task->row;
  return row->no_prefetch || row->serial_key.data || row->parent_id.data ||
         mq_watched_has(&self->watched, task);
}

void mq_gathering_add(mq_gathering *self, const mq_task *task) {
  self->is_urgent =
      self->is_urgent || task->outcome.verdict != MQ_DONE || mq_gathering_is_awaited(self, task);
}

double mq_gathering_write_at(mq_gathering *self, const mq_tasks *unsent, double now) {
  if (self->watched_yet != self->watched.count) {
    for (const mq_task *task = unsent->first; task; task = task->next) mq_gathering_add(self, task);
    self->watched_yet = self->watched.count;
  }
  if (self->is_urgent || self->free_writes > 0 || now < self->wary_until) return now;
  self->has_waited |= now < self->next_at;
  return self->next_at;
}

static void judge_wait(mq_gathering *self, int count) {
  if (count > 1) {
    self->vain_waits = 0;
    return;
  }
  self->free_writes = 1 << self->vain_waits;
  self->vain_waits += self->vain_waits < MOST_VAIN_WAITS;
}

void mq_gathering_note_write(mq_gathering *self, int count, bool is_all, double now) {
  if (self->free_writes > 0) {
    self->free_writes--;
  } else if (!self->is_urgent && now >= self->next_at) {
    self->next_at = fmax(self->next_at, now - (BURST - 1) * WRITE_EVERY) + WRITE_EVERY;
    if (self->has_waited) judge_wait(self, count);
  }
  self->has_waited = false;
  self->is_urgent = !is_all;
}

void mq_gathering_note_surprise(mq_gathering *self, double now) {
  self->wary_until = now + WARY_TIME;
}
