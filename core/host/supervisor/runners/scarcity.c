#include "host/supervisor/runners/scarcity.h"

/* Seconds, in which each waiting program has tried again: see handler/scarcity.lua. */
static const double PATIENCE = 0.6;

static bool is_stuck(const mq_runner *runner) {
  return runner->tasks.first && runner->process->control->stuck_since > 0;
}

/* Only one task at a time tries for a connection. If that one lacks a process, so will the rest. */
static bool is_waiting(const mq_runner *runner) {
  return is_stuck(runner) || (runner->tasks.first && isinf(runner->tasks.first->excused));
}

/* The newest runner, if there are others and none of them is going to free a process. */
static mq_runner *find_deadlock(mq_pool *pool) {
  mq_runner *newest = NULL;
  double since = pool->made_room_at;
  for (mq_runner *runner = pool->runners; runner; runner = runner->next) {
    if (!is_waiting(runner) || runner->state == MQ_QUITTING) return NULL;
    since = fmax(since, runner->process->control->stuck_since);
    newest = runner;
  }
  return newest != pool->runners && mq_is_due(pool->alarm, since + PATIENCE) ? newest : NULL;
}

/* Retires the runners that have had no task for so many seconds. */
static void retire_idle(mq_pool *pool, double seconds) {
  for (mq_runner *runner = pool->runners; runner; runner = runner->next) {
    double used_at = fmax(runner->changed_at, runner->process->control->running_since);
    if (runner->state == MQ_SERVING && !runner->is_inspector && !runner->tasks.first &&
        (seconds == 0 || mq_is_due(pool->alarm, used_at + seconds)))
      mq_runner_set_state(runner, MQ_RETIRING);
  }
}

mq_runner *mq_scarcity_advance(mq_pool *pool) {
  /* A runner could not be started. One that stays idle all the same is of another kind. */
  if (pool->ready.first && pool->spawn_at > pool->alarm->now) retire_idle(pool, PATIENCE);
  mq_runner *runner = pool->runners;
  while (runner && !is_stuck(runner)) runner = runner->next;
  if (!runner) return NULL;
  mq_log_once(pool->log, "no_process",
              "no process is free for a program or a connection, so tasks wait for one. Raise the "
              "limit on processes, or set --concurrency lower");
  mq_pool_pause(pool);
  retire_idle(pool, 0);
  runner = find_deadlock(pool);
  if (runner) pool->made_room_at = pool->alarm->now;
  return runner;
}
