#include "host/supervisor/host.h"

/* All in seconds. */
static const double TICK = 0.01, SLOW_TICK = 0.05;
static const double STALL = 0.01;     /* a task has run this long: it holds others up */
static const double HOOK_TIME = 0.25; /* for an interrupt to take, before the next harder one */
static const double PATIENCE = 2;     /* for a runner to pick up a job, or to quit */
static const double START_TIME = 60, IDLE_TIME = 30;

/* The allocator holds Lua to the limit exactly. This leaves room for what malloc wastes. */
static const double MEMORY_SLACK = 1.25, MEMORY_BASE = 4 << 20;

/* Each call is the next, harder way to take the processor from a task. */
static void interrupt(mq_child *child, uint64_t ticket, double now) {
  if (child->interrupted != ticket) {
    child->board->to_interrupt = child->interrupted = ticket;
    child->interrupted_at = now;
  }
  double waited = now - child->interrupted_at;
  if (waited > 2 * HOOK_TIME)
    mq_child_kill(child);
  else
    mq_child_signal(child, waited > HOOK_TIME ? SIGUSR2 : SIGUSR1);
}

static bool is_over_memory(mq_child *child, const mq_type *type, double now) {
  if (now - child->measured_at < SLOW_TICK / 2) return false;
  child->measured_at = now;
  double blameless = (double)child->board->resident;
  double taken = (double)mq_resident_bytes(child->process.pid) - blameless;
  return blameless > 0 && taken > type->memory * MEMORY_SLACK + MEMORY_BASE;
}

static void mark(mq_child *child, mq_job *job, mq_verdict verdict) {
  if (job->stopped != MQ_NO_VERDICT) return;
  job->stopped = verdict;
  if (child->shared_type)
    mq_child_send(child, &(mq_frame){.kind = MQ_FRAME_STOP, .ticket = job->ticket});
}

/* Closes the gate, and only then looks again. So if the marked job is still first, no other can
 * have started, and the kill costs nobody else an attempt. */
static void stop_single(mq_child *child, double now) {
  mq_child_revoke(child);
  mq_child_collect(child);
  mq_job *job = child->jobs.first;
  if (!job || job->stopped == MQ_NO_VERDICT) return;
  mq_child_retire(child);
  if (job->stopped == MQ_RELEASE) mq_child_kill(child);
  if (job->stopped == MQ_MEMORY && !child->interrupted) mq_child_signal(child, SIGUSR2);
  interrupt(child, job->ticket, now);
}

static void watch_single(mq_child *child, double now) {
  mq_job *job = child->jobs.first;
  if (job->ticket >= child->board->gate) {
    if (now - fmax(child->since, child->board->running_since) < PATIENCE) return;
    mq_child_revoke(child);
    if (!child->jobs.first) mq_child_kill(child);
    return;
  }
  double age = now - child->board->running_since;
  if (age > job->type->timeout) mark(child, job, MQ_TIMEOUT);
  if (age > STALL && is_over_memory(child, job->type, now) && child->board->running == job->ticket)
    mark(child, job, MQ_MEMORY);
  if (age > 10 * STALL && mq_type_is_quick(job->type)) mq_type_measure(job->type, age);
  if (age > STALL && job->next) mq_child_revoke(child);
  if (job->stopped != MQ_NO_VERDICT) stop_single(child, now);
}

/* While one task keeps the processor, the others' clocks stand still. */
static void watch_shared(mq_child *child, double now, double elapsed) {
  uint64_t running = child->board->running;
  double held = running ? now - child->board->running_since : 0;
  for (mq_job *job = child->jobs.first; job != child->first_queued; job = job->next) {
    if (held > STALL && job->ticket != running) job->since += fmin(elapsed, held);
    if (now - job->since > job->type->timeout) mark(child, job, MQ_TIMEOUT);
    if (job->ticket == running && job->stopped != MQ_NO_VERDICT && held > STALL)
      interrupt(child, running, now);
  }
  if (is_over_memory(child, child->shared_type, now)) {
    mq_buffer_add_text(&child->error_tail,
                       "its tasks together went over the handler's memory limit");
    mq_child_kill(child);
  }
  /* It is stuck outside every task, so nothing else would end them. */
  if (!running && child->jobs.first->stopped != MQ_NO_VERDICT &&
      now - fmax(child->since, child->board->running_since) >
          child->shared_type->timeout + PATIENCE)
    mq_child_kill(child);
  mq_child_flush(child);
}

/* The first runner is kept warm. */
static void watch_idle(mq_host *host, mq_child *child) {
  if (child->state == MQ_SERVING && child != host->children &&
      mq_host_is_due(host, fmax(child->since, child->board->running_since) + IDLE_TIME))
    child->state = MQ_RETIRING;
  if (child->state == MQ_RETIRING) {
    mq_child_send(child, &(mq_frame){.kind = MQ_FRAME_QUIT});
    mq_child_flush(child);
    child->state = MQ_QUITTING;
    child->since = host->now;
  }
  if (child->state == MQ_QUITTING && mq_host_is_due(host, child->since + PATIENCE))
    mq_child_kill(child);
  if (child->state == MQ_STARTING && mq_host_is_due(host, child->since + START_TIME)) {
    mq_buffer_print(&child->error_tail, "it was not ready after %g s", START_TIME);
    mq_child_signal(child, SIGUSR2);
    child->state = MQ_QUITTING;
    child->since = host->now;
    mq_host_wake_at(host, 0);
  }
}

void mq_watch_advance(mq_host *host) {
  double elapsed = host->now - host->watched_at;
  bool is_tick = elapsed >= TICK;
  if (is_tick) host->watched_at = host->now;
  for (mq_child *child = host->children; child; child = child->next) {
    if (is_tick && child->jobs.first) mq_child_collect(child);
    if (!child->jobs.first)
      watch_idle(host, child);
    else if (is_tick && child->shared_type)
      watch_shared(child, host->now, elapsed);
    else if (is_tick)
      watch_single(child, host->now);
  }
}

void mq_watch_cancel(mq_host *host, mq_slice ids) {
  if (!ids.length) return;
  for (mq_child *child = host->children; child; child = child->next) {
    bool has_any = false;
    for (mq_job *job = child->jobs.first; job; job = job->next) {
      if (!mq_job_is_among(job, ids)) continue;
      mark(child, job, MQ_RELEASE);
      has_any = true;
    }
    if (has_any) mq_child_revoke(child);
  }
  for (mq_job *job = host->ready.first, *next; job; job = next) {
    next = job->next;
    if (mq_job_is_among(job, ids)) mq_record(host, mq_jobs_remove(&host->ready, job), MQ_UNSTARTED);
  }
}

void mq_watch_stop_all(mq_host *host, mq_verdict verdict) {
  mq_dispatch_give_back(host);
  for (mq_child *child = host->children; child; child = child->next) {
    if (child->role == MQ_FRAME_INSPECT) continue;
    for (mq_job *job = child->jobs.first; job; job = job->next) mark(child, job, verdict);
    mq_child_kill(child);
  }
}

void mq_watch_schedule(mq_host *host) {
  for (const mq_child *child = host->children; child; child = child->next) {
    bool is_batch = child->shared_type ? child->queued > 0 : child->jobs.count > 1;
    if (child->jobs.first) mq_host_wake_at(host, host->watched_at + (is_batch ? TICK : SLOW_TICK));
  }
}
