#include "host/supervisor/runners/watchdog.h"
#include "host/supervisor/runners/reports.h"
#include "host/supervisor/runners/scarcity.h"

/* All in seconds. */
static const double TICK = 0.01, SLOW_TICK = 0.05;
static const double STALL = 0.01;     /* a task has run this long: it delays the others */
static const double HOOK_TIME = 0.25; /* for an interrupt to take, before the next harder one */
static const double PATIENCE = 2;     /* for a runner to pick up a task, or to quit */
static const double START_TIME = 60, IDLE_TIME = 30;

/* The allocator keeps Lua to the limit. This leaves room for what malloc wastes, and time for the
 * collection that follows an overdraft. */
static const double MEMORY_SLACK = 1.25, MEMORY_BASE = 4 << 20, OVERDRAFT_TIME = 1;

/* Each call is the next, harder way to take the processor from a task. */
static void interrupt(mq_runner *runner, uint64_t ticket, double now) {
  if (runner->interrupted != ticket) {
    runner->process->control->to_interrupt = runner->interrupted = ticket;
    runner->interrupted_at = now;
  }
  double waited = now - runner->interrupted_at;
  if (waited > 2 * HOOK_TIME)
    mq_runner_kill(runner);
  else
    mq_process_signal(runner->process, waited > HOOK_TIME ? SIGUSR2 : SIGUSR1);
}

static bool is_over_memory(mq_runner *runner, const mq_type *type, double now) {
  if (now - runner->measured_at < SLOW_TICK / 2) return false;
  runner->measured_at = now;
  double blameless = (double)runner->process->control->resident;
  double taken = (double)mq_resident_bytes(runner->process->handle.pid) - blameless;
  bool is_overdrawn = now < runner->process->control->overdrawn_at + OVERDRAFT_TIME;
  return blameless > 0 && taken > type->memory * (MEMORY_SLACK + is_overdrawn) + MEMORY_BASE;
}

static void mark(mq_runner *runner, mq_task *task, mq_verdict verdict) {
  if (task->stopped != MQ_NO_VERDICT) return;
  task->stopped = verdict;
  if (runner->shared_type)
    mq_process_send(runner->process, &(mq_frame){.kind = MQ_FRAME_STOP, .ticket = task->ticket});
}

/* The runner may be moving on to its next task, which a kill would cost an attempt. So the others
 * are revoked first, and it is stopped only if the marked task is still running after that. */
static void stop_single(mq_pool *pool, mq_runner *runner, double now) {
  mq_pool_revoke(pool, runner);
  mq_reports_read(pool, runner);
  mq_task *task = runner->tasks.first;
  if (!task || task->stopped == MQ_NO_VERDICT) return;
  mq_pool_retire(pool, runner);
  if (task->stopped == MQ_RELEASE) mq_runner_kill(runner);
  if (task->stopped == MQ_MEMORY && !runner->interrupted)
    mq_process_signal(runner->process, SIGUSR2);
  interrupt(runner, task->ticket, now);
}

static void watch_single(mq_pool *pool, mq_runner *runner, double now) {
  mq_task *task = runner->tasks.first;
  if (task->ticket >= runner->process->control->gate) {
    if (now - fmax(runner->assigned_at, runner->process->control->running_since) < PATIENCE) return;
    mq_pool_revoke(pool, runner);
    if (!runner->tasks.first) mq_runner_kill(runner);
    return;
  }
  double age = now - runner->process->control->running_since;
  if (age - task->excused > task->type->timeout) mark(runner, task, MQ_TIMEOUT);
  if (age > STALL && is_over_memory(runner, task->type, now) &&
      runner->process->control->running == task->ticket)
    mark(runner, task, MQ_MEMORY);
  if (age > 10 * STALL && mq_type_is_quick(task->type)) mq_type_measure(task->type, age);
  if (age > STALL && task->next) mq_pool_revoke(pool, runner);
  if (task->stopped != MQ_NO_VERDICT) stop_single(pool, runner, now);
}

/* A task that keeps the processor would make the others time out, so their clocks stop meanwhile.
 */
static void watch_shared(mq_runner *runner, double now, double elapsed) {
  uint64_t running = runner->process->control->running;
  double busy_for = running ? now - runner->process->control->running_since : 0;
  for (mq_task *task = runner->tasks.first; task != runner->first_queued; task = task->next) {
    if (busy_for > STALL && task->ticket != running) task->since += fmin(elapsed, busy_for);
    if (now - task->since - task->excused > task->type->timeout) mark(runner, task, MQ_TIMEOUT);
    if (task->ticket == running && task->stopped != MQ_NO_VERDICT && busy_for > STALL)
      interrupt(runner, running, now);
  }
  if (is_over_memory(runner, runner->shared_type, now)) {
    mq_buffer_add_text(&runner->process->error_tail,
                       "its tasks together went over the handler's memory limit");
    mq_runner_kill(runner);
  }
  /* It is stuck outside every task, so nothing else would end them. */
  if (!running && runner->tasks.first->stopped != MQ_NO_VERDICT &&
      now - fmax(runner->assigned_at, runner->process->control->running_since) >
          runner->shared_type->timeout + PATIENCE)
    mq_runner_kill(runner);
  mq_process_flush(runner->process);
}

/* The first runner is kept warm. */
static void watch_idle(mq_pool *pool, mq_runner *runner) {
  double used_at = fmax(runner->changed_at, runner->process->control->running_since);
  if (runner->state == MQ_SERVING && runner != pool->runners &&
      mq_is_due(pool->alarm, used_at + IDLE_TIME))
    mq_runner_set_state(runner, MQ_RETIRING);
  if (runner->state == MQ_STARTING && mq_is_due(pool->alarm, runner->changed_at + START_TIME)) {
    mq_buffer_print(&runner->process->error_tail, "it was not ready after %g s", START_TIME);
    mq_process_signal(runner->process, SIGUSR2);
    mq_runner_set_state(runner, MQ_QUITTING);
  }
  if (runner->state == MQ_RETIRING) {
    mq_process_send(runner->process, &(mq_frame){.kind = MQ_FRAME_QUIT});
    mq_process_flush(runner->process);
    mq_runner_set_state(runner, MQ_QUITTING);
  }
  if (runner->state == MQ_QUITTING && mq_is_due(pool->alarm, runner->changed_at + PATIENCE))
    mq_runner_kill(runner);
}

/* What has started gets the verdict, and the rest is made ready again. */
static void stop_runner(mq_pool *pool, mq_runner *runner, mq_verdict verdict) {
  mq_pool_revoke(pool, runner);
  for (mq_task *task = runner->tasks.first; task; task = task->next) mark(runner, task, verdict);
  mq_runner_kill(runner);
}

void mq_watchdog_advance(mq_pool *pool) {
  double elapsed = pool->alarm->now - pool->watched_at;
  bool is_tick = elapsed >= TICK;
  if (is_tick) pool->watched_at = pool->alarm->now;
  mq_runner *in_the_way = mq_scarcity_advance(pool);
  if (in_the_way) stop_runner(pool, in_the_way, MQ_RELEASE);
  for (mq_runner *runner = pool->runners; runner; runner = runner->next) {
    mq_process_advance(runner->process, pool->alarm);
    if (is_tick && runner->tasks.first) mq_reports_read(pool, runner);
    if (!runner->tasks.first)
      watch_idle(pool, runner);
    else if (is_tick && runner->shared_type)
      watch_shared(runner, pool->alarm->now, elapsed);
    else if (is_tick)
      watch_single(pool, runner, pool->alarm->now);
  }
}

/* A batch that is running goes on as long as it has a task that is not cancelled. */
static void cancel_assigned(mq_pool *pool, mq_runner *runner, mq_slice ids) {
  bool has_any = false;
  for (mq_task *task = runner->tasks.first; task; task = task->next) {
    int count = task->batch ? mq_batch_cancel(task, ids) : mq_task_is_among(task, ids);
    if (count == 0) continue;
    if (!task->batch || count == task->batch->tasks.count) mark(runner, task, MQ_RELEASE);
    has_any = true;
  }
  if (has_any) mq_pool_revoke(pool, runner);
}

static void cancel_unassigned(mq_pool *pool, mq_tasks *tasks, mq_slice ids) {
  for (mq_task *task = tasks->first, *next; task; task = next) {
    next = task->next;
    if (task->batch && mq_batch_cancel(task, ids)) mq_batch_drop_cancelled(task, &pool->ended);
    if (task->batch ? !task->batch->tasks.first : mq_task_is_among(task, ids))
      mq_pool_end(pool, task, MQ_UNSTARTED);
  }
}

void mq_watchdog_cancel(mq_pool *pool, mq_slice ids) {
  if (!ids.length) return;
  for (mq_runner *runner = pool->runners; runner; runner = runner->next)
    cancel_assigned(pool, runner, ids);
  cancel_unassigned(pool, &pool->ready, ids);
  cancel_unassigned(pool, &pool->filling, ids);
}

void mq_watchdog_stop_all(mq_pool *pool, mq_verdict verdict) {
  mq_pool_give_back(pool);
  for (mq_runner *runner = pool->runners; runner; runner = runner->next)
    if (!runner->is_inspector) stop_runner(pool, runner, verdict);
}

void mq_watchdog_schedule(mq_pool *pool) {
  for (const mq_runner *runner = pool->runners; runner; runner = runner->next) {
    bool has_backlog = runner->shared_type ? runner->queued > 0 : runner->tasks.count > 1;
    if (runner->tasks.first)
      mq_alarm_set(pool->alarm, pool->watched_at + (has_backlog ? TICK : SLOW_TICK));
  }
}
