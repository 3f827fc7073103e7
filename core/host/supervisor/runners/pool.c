#include "host/supervisor/runners/pool.h"
#include "host/supervisor/runners/tracing.h"

#include <sys/wait.h>

static const double SPAWN_PAUSE = 0.5;

mq_pool_counts mq_pool_count(const mq_pool *self) {
  mq_pool_counts counts = {.waiting = self->ready.count};
  for (const mq_runner *runner = self->runners; runner; runner = runner->next) {
    int count = runner->tasks.count;
    int running = runner->shared_type ? count - runner->queued : count > 0;
    counts.running += running;
    counts.waiting += count - running;
  }
  return counts;
}

static bool start(mq_pool *self, mq_frame_kind role, mq_handlers *handlers, mq_type *shared_type) {
  bool is_inspector = role == MQ_FRAME_INSPECT;
  mq_process *process =
      mq_process_start(self->loop, self->log, self->permits,
                       is_inspector ? MQ_NEVER : self->lease_ends, self->lease_margin);
  if (!process) return false;
  mq_runner **place = &self->runners;
  while (*place) place = &(*place)->next;
  *place = mq_allocate(sizeof **place);
  **place = (mq_runner){.process = process,
                        .handlers = mq_handlers_retain(handlers),
                        .is_inspector = is_inspector,
                        .shared_type = shared_type,
                        .tracer = self->settings->tracer,
                        .changed_at = mq_now(),
                        .next_ticket = 1};
  const mq_settings *settings = self->settings;
  mq_frame first = {.kind = role};
  first.parts[0] =
      is_inspector ? mq_slice_of(settings->directory) : mq_buffer_slice(&handlers->bundle);
  first.parts[1] = mq_slice_of(is_inspector ? settings->home : settings->database);
  mq_process_send(process, &first);
  mq_process_flush(process);
  return true;
}

void mq_pool_pause(mq_pool *self) {
  self->spawn_at = mq_now() + SPAWN_PAUSE;
  mq_alarm_set(self->alarm, self->spawn_at);
}

void mq_pool_spawn(mq_pool *self, mq_type *shared_type) {
  if (!start(self, shared_type ? MQ_FRAME_SHARE : MQ_FRAME_SERVE, self->handlers, shared_type))
    mq_pool_pause(self);
}

mq_handlers *mq_pool_inspect(mq_pool *self) {
  mq_handlers *handlers = mq_handlers_retain(mq_allocate(sizeof *handlers));
  if (!start(self, MQ_FRAME_INSPECT, handlers, NULL))
    mq_buffer_add_text(&handlers->problem, "cannot start a process to load the handlers");
  return handlers;
}

bool mq_pool_reap_orphans(const mq_pool *self) {
  for (;;) {
    siginfo_t child = {0};
    if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0 || !child.si_pid) return true;
    for (const mq_runner *runner = self->runners; runner; runner = runner->next)
      if (runner->process->handle.pid == child.si_pid) return false;
    waitpid(child.si_pid, NULL, 0);
  }
}

void mq_pool_set_lease(mq_pool *self, double ends) {
  if (ends == self->lease_ends) return;
  self->lease_ends = ends;
  for (mq_runner *runner = self->runners; runner; runner = runner->next)
    if (!runner->is_inspector) runner->process->control->lease_ends = ends;
}

static void end_batch(mq_pool *self, mq_task *task, mq_verdict verdict) {
  /* After a reload, tasks that have to run again are claimed again, for the new code. */
  bool runs_again = verdict == MQ_SNOOZE || mq_batch_splits(task, verdict);
  if (runs_again && task->type != mq_handlers_find(self->handlers, task->row.type))
    verdict = MQ_RELEASE;
  if (mq_batch_splits(task, verdict)) {
    mq_log_begin(self->log, MQ_WARN, "split");
    mq_log_text(self->log, "type", task->row.type);
    mq_log_integer(self->log, "tasks", (uint64_t)task->batch->tasks.count);
    mq_log_trace(self->log, task);
    mq_log_text(self->log, "kind", mq_slice_of(mq_verdict_names[verdict]));
    mq_log_end(self->log, mq_buffer_slice(&task->outcome.text));
  }
  mq_batch_end(task, verdict, &self->ready, &self->ended);
}

void mq_pool_end(mq_pool *self, mq_task *task, mq_verdict verdict) {
  if (task->span) mq_tracing_end(task, verdict);
  if (task->batch) {
    end_batch(self, task, verdict);
    return;
  }
  task->outcome.verdict = verdict;
  task->type = NULL;
  mq_task_move(task, &self->ended, NULL);
}

void mq_pool_accept(mq_pool *self, mq_tasks *claimed, bool may_run, bool has_more) {
  for (mq_task *task = claimed->first, *next; task; task = next) {
    next = task->next;
    task->type = mq_handlers_find(self->handlers, task->row.type);
    task->since = self->alarm->now;
    if (!may_run || !task->type)
      mq_pool_end(self, task, MQ_UNSTARTED);
    else if (task->type->batch_size)
      mq_batch_gather(&self->filling, task, has_more);
  }
  mq_tasks_merge(&self->ready, claimed);
}

static void revoke_from(mq_pool *self, mq_runner *runner, mq_task *first, uint64_t gate) {
  mq_tasks unstarted = {0};
  for (mq_task *task = first, *next; task; task = next) {
    next = task->next;
    if (task->ticket < gate) continue;
    mq_runner_unassign(runner, task);
    if (task->stopped == MQ_NO_VERDICT && runner->handlers == self->handlers)
      mq_task_move(task, &unstarted, NULL);
    else
      mq_pool_end(self, task, MQ_UNSTARTED);
  }
  mq_tasks_merge(&self->ready, &unstarted);
}

/* The queued tasks go first. Otherwise they would inherit the slots that the others leave. */
void mq_pool_revoke(mq_pool *self, mq_runner *runner) {
  uint64_t gate = atomic_exchange(&runner->process->control->gate, runner->next_ticket);
  revoke_from(self, runner, runner->first_queued, gate);
  revoke_from(self, runner, runner->tasks.first, gate);
}

void mq_pool_retire(mq_pool *self, mq_runner *runner) {
  mq_pool_revoke(self, runner);
  mq_runner_set_state(runner, MQ_RETIRING);
}

void mq_pool_retire_all(mq_pool *self) {
  for (mq_runner *runner = self->runners; runner; runner = runner->next)
    if (!runner->is_inspector) mq_pool_retire(self, runner);
}

void mq_pool_give_back(mq_pool *self) {
  for (mq_runner *runner = self->runners; runner; runner = runner->next)
    mq_pool_revoke(self, runner);
  while (self->filling.first) mq_pool_end(self, self->filling.first, MQ_UNSTARTED);
  while (self->ready.first) mq_pool_end(self, self->ready.first, MQ_UNSTARTED);
}

static void give_back_from(mq_pool *self, mq_tasks *tasks, const mq_type *type) {
  for (mq_task *task = tasks->first, *next; task; task = next) {
    next = task->next;
    if (task->type == type) mq_pool_end(self, task, MQ_UNSTARTED);
  }
}

void mq_pool_give_back_type(mq_pool *self, mq_slice name) {
  const mq_type *type = self->handlers ? mq_handlers_find(self->handlers, name) : NULL;
  if (!type) return;
  for (mq_runner *runner = self->runners; runner; runner = runner->next)
    mq_pool_revoke(self, runner);
  give_back_from(self, &self->filling, type);
  give_back_from(self, &self->ready, type);
}
