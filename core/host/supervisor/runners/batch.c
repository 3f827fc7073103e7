#include "host/supervisor/runners/batch.h"

#include <stdlib.h>

enum { MOST_BYTES = 16 << 20, YEAR_2000 = 946684800 };

/* It has the row of the first task, and so that task's place in the order. */
static mq_task *new_batch(const mq_task *first) {
  mq_task *self = mq_task_new(&first->row, first->token, NULL);
  self->type = first->type;
  self->number = first->number;
  self->since = mq_now();
  self->batch = mq_allocate(sizeof *self->batch);
  return self;
}

static void make_ready(mq_task *self, mq_tasks *ready) {
  mq_tasks one = {0};
  mq_task_move(self, &one, NULL);
  mq_tasks_merge(ready, &one);
}

/* By this machine's clock. If that is wrong, a batch waits less, but never more, than it should. */
static double seconds_due(const mq_task *task) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  double since_2000 = (double)(now.tv_sec - YEAR_2000) + (double)now.tv_nsec * 1e-9;
  return fmax(since_2000 - (double)task->row.scheduled_at * 1e-6, 0);
}

int mq_batch_room(const mq_task *self) {
  const mq_batch *batch = self->batch;
  return batch->tasks.bytes >= MOST_BYTES ? 0 : batch->size - batch->tasks.count;
}

static int largest_batch_for(const mq_task *task) {
  int size = task->type->batch_size;
  if (task->row.alone) return 1;
  return task->row.batch_limit > 0 && task->row.batch_limit < size ? task->row.batch_limit : size;
}

/* The newest batch of the task's type that it can join, or NULL. */
static mq_task *batch_for(const mq_tasks *filling, const mq_task *task) {
  for (mq_task *self = filling->last; self; self = self->previous)
    if (self->type == task->type && mq_batch_room(self) > 0 &&
        self->batch->tasks.count < largest_batch_for(task))
      return self;
  return NULL;
}

void mq_batch_gather(mq_tasks *filling, mq_task *task, bool has_more) {
  mq_task *self = batch_for(filling, task);
  if (!self) {
    self = new_batch(task);
    self->batch->size = task->type->batch_size;
    self->batch->due_at = self->since + task->type->batch_wait - seconds_due(task);
    mq_task_move(self, filling, NULL);
  }
  mq_batch *batch = self->batch;
  if (task->row.priority > self->row.priority) self->row.priority = task->row.priority;
  if (task->row.batch_limit) batch->due_at = 0; /* it has been in a batch before */
  if (largest_batch_for(task) < batch->size) batch->size = largest_batch_for(task);
  batch->is_limited |= task->row.is_limited;
  batch->may_grow = has_more;
  mq_task_move(task, &batch->tasks, NULL);
}

mq_task *mq_batch_to_grow(const mq_tasks *filling) {
  mq_task *self = filling->first;
  while (self && !(self->batch->may_grow && mq_batch_room(self) > 0)) self = self->next;
  return self;
}

/* Its tasks are about to go back to the queue. */
static void limit_next_batches(const mq_task *self, int size) {
  for (mq_task *task = self->batch->tasks.first; task; task = task->next)
    task->outcome.batch_limit = size;
}

void mq_batch_advance(mq_tasks *filling, mq_tasks *ready, mq_tasks *ended, mq_alarm *alarm,
                      bool waits) {
  for (mq_task *self = filling->first, *next; self; self = next) {
    next = self->next;
    mq_batch *batch = self->batch;
    bool has_room = mq_batch_room(self) > 0;
    if (has_room && batch->may_grow) continue;
    if (has_room && waits && !mq_is_due(alarm, batch->due_at)) {
      batch->has_waited = true;
    } else if (batch->has_waited && batch->is_limited) {
      limit_next_batches(self, self->type->batch_size);
      mq_batch_end(self, MQ_UNSTARTED, ready, ended);
    } else {
      self->since = alarm->now;
      make_ready(self, ready);
    }
  }
}

void mq_batch_pack(mq_task *self, mq_buffer *records, mq_buffer *tokens) {
  mq_batch *batch = self->batch;
  batch->by_place =
      mq_resize((void *)batch->by_place, (size_t)batch->tasks.count * sizeof(mq_task *), NULL);
  batch->sent = 0;
  for (mq_task *task = batch->tasks.first; task; task = task->next) {
    batch->by_place[batch->sent++] = task;
    mq_buffer_add(records, task->row.record.data, task->row.record.length);
    mq_buffer_add(tokens, (const char *)&task->token, sizeof task->token);
  }
}

mq_task *mq_batch_find(mq_task *self, double place, bool leaves) {
  if (!self->batch || !(place >= 1 && place <= self->batch->sent)) return NULL;
  mq_task **entry = &self->batch->by_place[(int)place - 1];
  mq_task *task = *entry;
  if (leaves) *entry = NULL;
  return task;
}

int mq_batch_cancel(mq_task *self, mq_slice ids) {
  int count = 0;
  for (mq_task *task = self->batch->tasks.first; task; task = task->next) {
    if (task->stopped == MQ_NO_VERDICT && mq_task_is_among(task, ids)) task->stopped = MQ_RELEASE;
    count += task->stopped != MQ_NO_VERDICT;
  }
  return count;
}

static void end_task(mq_task *task, mq_verdict verdict, mq_tasks *ended) {
  task->outcome.verdict = verdict;
  task->type = NULL;
  mq_task_move(task, ended, NULL);
}

void mq_batch_drop_cancelled(mq_task *self, mq_tasks *ended) {
  for (mq_task *task = self->batch->tasks.first, *next; task; task = next) {
    next = task->next;
    if (task->stopped != MQ_NO_VERDICT) end_task(task, MQ_RELEASE, ended);
  }
}

bool mq_batch_splits(const mq_task *self, mq_verdict verdict) {
  return self->batch->sent > 1 && verdict >= MQ_ERROR && verdict <= MQ_CRASH;
}

static void run_again(mq_tasks *tasks, int count, mq_tasks *ready) {
  if (count == 0) return;
  mq_task *self = new_batch(tasks->first);
  self->batch->is_rerun = true;
  while (self->batch->tasks.count < count) mq_task_move(tasks->first, &self->batch->tasks, NULL);
  make_ready(self, ready);
}

static void end_tasks(const mq_task *self, mq_verdict verdict, mq_tasks *ended) {
  for (mq_task *task; (task = self->batch->tasks.first);) {
    task->took = self->took;
    task->outcome.delay = self->outcome.delay;
    mq_buffer_set(&task->outcome.text, mq_buffer_slice(&self->outcome.text));
    mq_buffer_set(&task->outcome.traceback, mq_buffer_slice(&self->outcome.traceback));
    end_task(task, verdict, ended);
  }
}

void mq_batch_end(mq_task *self, mq_verdict verdict, mq_tasks *ready, mq_tasks *ended) {
  mq_tasks *tasks = &self->batch->tasks;
  bool splits = mq_batch_splits(self, verdict);
  if (splits || verdict == MQ_SNOOZE) {
    mq_batch_drop_cancelled(self, ended);
    int size = splits ? (tasks->count + 1) / 2 : tasks->count;
    if (self->batch->is_limited) {
      limit_next_batches(self, size);
      verdict = MQ_RELEASE;
    } else {
      run_again(tasks, size, ready);
      run_again(tasks, tasks->count, ready);
    }
  } else if (verdict == MQ_LOST && tasks->first && largest_batch_for(tasks->first) > 1) {
    limit_next_batches(self, (tasks->count + 1) / 2);
  }
  end_tasks(self, verdict, ended);
  mq_task_move(self, NULL, NULL);
  mq_outcome_free(&self->outcome);
  free((void *)self->batch->by_place);
  free(self->batch);
  free(self);
}
