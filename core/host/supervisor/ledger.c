/* Which jobs a runner holds, and what becomes of each when it reports or dies. */
#include "host/supervisor/host.h"

enum { LONGEST_LOG = 32 << 10 };

static mq_job **place_of(mq_child *self, uint64_t ticket) {
  mq_job **place = &self->buckets[ticket % MQ_BUCKETS];
  while (*place && (*place)->ticket != ticket) place = &(*place)->next_in_bucket;
  return place;
}

static void unqueue(mq_child *self, mq_job *job) {
  if (job == self->first_queued) self->first_queued = job->next;
  job->is_queued = false;
  self->queued--;
}

void mq_child_give_slot(mq_child *self) {
  self->first_queued->since = mq_now();
  unqueue(self, self->first_queued);
  self->board->slots = self->jobs.count - self->queued;
}

/* In a shared runner, the slot that a job leaves goes to the first that is queued there. */
static mq_job *take(mq_child *self, mq_job *job) {
  bool had_slot = !job->is_queued;
  if (!had_slot) unqueue(self, job);
  *place_of(self, job->ticket) = job->next_in_bucket;
  mq_jobs_remove(&self->jobs, job);
  if (had_slot && self->first_queued)
    mq_child_give_slot(self);
  else if (self->shared_type)
    self->board->slots = self->jobs.count - self->queued;
  return job;
}

void mq_child_give(mq_child *self, mq_job *job) {
  if (!self->jobs.first) {
    self->since = self->measured_at = self->host->now;
    self->error_tail.length = 0;
  }
  job->is_queued = self->shared_type != NULL;
  if (job->is_queued && self->queued++ == 0) self->first_queued = job;
  job->ticket = self->next_ticket++;
  job->next_in_bucket = NULL;
  *place_of(self, job->ticket) = job;
  mq_jobs_append(&self->jobs, job);
  mq_child_send(self, &(mq_frame){.kind = MQ_FRAME_TASK,
                                  .ticket = job->ticket,
                                  .integer = job->outcome.token,
                                  .parts = {job->task.record}});
}

static void revoke_from(mq_child *self, mq_job *first, uint64_t first_unstarted) {
  mq_jobs unstarted = {0};
  for (mq_job *job = first, *next; job; job = next) {
    next = job->next;
    if (job->ticket < first_unstarted) continue;
    take(self, job);
    if (job->stopped == MQ_NO_VERDICT && self->handlers == self->host->handlers)
      mq_jobs_append(&unstarted, job);
    else
      mq_record(self->host, job, MQ_UNSTARTED);
  }
  mq_jobs_merge(&self->host->ready, &unstarted);
}

/* The queue goes first, or its jobs would inherit the others' slots on the way. */
void mq_child_revoke(mq_child *self) {
  uint64_t first_unstarted = atomic_exchange(&self->board->gate, self->next_ticket);
  revoke_from(self, self->first_queued, first_unstarted);
  revoke_from(self, self->jobs.first, first_unstarted);
}

void mq_child_retire(mq_child *self) {
  mq_child_revoke(self);
  if (self->state < MQ_RETIRING) self->state = MQ_RETIRING;
}

/* Words the failure of a job that the supervisor stopped. */
static void record_stopped(mq_host *host, mq_job *job, mq_verdict verdict) {
  mq_buffer *text = &job->outcome.text;
  text->length = 0;
  if (verdict == MQ_TIMEOUT)
    mq_buffer_print(text, "timed out after %g s", job->type->timeout);
  else if (verdict == MQ_MEMORY)
    mq_buffer_print(text, "went over its memory limit of %g MB", job->type->memory / (1 << 20));
  else if (verdict == MQ_LOST)
    mq_buffer_print(text, "stopped because worker %s could not renew its lease",
                    host->settings->name);
  mq_record(host, job, verdict);
}

/* An outcome that a handler reached by itself stands, even if it was about to be stopped. */
static bool take_outcome(mq_child *self, mq_job *job, const mq_frame *frame) {
  if (frame->integer < 0 || frame->integer >= MQ_RELEASE) return false;
  mq_verdict verdict = (mq_verdict)frame->integer;
  take(self, job);
  if (!isnan(frame->numbers[0])) job->outcome.delay = frame->numbers[0];
  job->took = frame->numbers[1];
  mq_buffer_set(&job->outcome.text, frame->parts[0]);
  mq_buffer_set(&job->outcome.traceback, frame->parts[1]);
  mq_buffer_set(&job->outcome.user_message, frame->parts[2]);
  mq_type_measure(job->type, job->took);
  mq_claimer_measure(self->host, job->type);
  if (verdict == MQ_MEMORY || (verdict == MQ_ERROR && job->stopped != MQ_NO_VERDICT))
    record_stopped(self->host, job, verdict == MQ_MEMORY ? verdict : job->stopped);
  else
    mq_record(self->host, job, verdict);
  return true;
}

static bool heard_of_job(mq_child *self, mq_job *job, const mq_frame *frame) {
  if (frame->kind == MQ_FRAME_OUTCOME) return take_outcome(self, job, frame);
  if (frame->kind == MQ_FRAME_BACKOFF) {
    job->outcome.delay = frame->numbers[0];
  } else if (frame->kind == MQ_FRAME_PROGRESS) {
    if (!isnan(frame->numbers[0])) job->outcome.progress = frame->numbers[0];
    mq_buffer_set(&job->outcome.user_message, frame->parts[0]);
    job->has_progress = self->host->recorder.has_progress = true;
  } else {
    mq_buffer_add_to_tail(&job->outcome.log, frame->parts[0], LONGEST_LOG);
    mq_buffer_add_text(&job->outcome.log, "\n");
    mq_log_job(&self->host->log, MQ_INFO, "log", job);
    mq_log_end(&self->host->log, frame->parts[0]);
  }
  return true;
}

bool mq_child_heard(mq_child *self, const mq_frame *frame) {
  if (frame->kind >= MQ_FRAME_TYPE) return mq_loader_heard(self, frame);
  if (frame->kind >= MQ_FRAME_OUTCOME && frame->kind <= MQ_FRAME_BACKOFF) {
    mq_job *job = *place_of(self, frame->ticket);
    return job && heard_of_job(self, job, frame);
  }
  if (frame->kind == MQ_FRAME_FREED) mq_claimer_wake(self->host);
  if (frame->kind == MQ_FRAME_READY && self->state == MQ_STARTING) self->state = MQ_SERVING;
  if (frame->kind == MQ_FRAME_GROWN) {
    mq_log_say(&self->host->log, MQ_INFO, "runner", "%d is replaced, as it has grown",
               self->process.pid);
    mq_child_retire(self);
  }
  return frame->kind >= MQ_FRAME_OUTCOME;
}

static void describe_exit(const mq_child *self, int64_t status, int signal_number,
                          mq_buffer *text) {
  mq_slice tail = mq_buffer_slice(&self->error_tail);
  if (signal_number)
    mq_buffer_print(text, "was killed by signal %d, SIG%s (%s)", signal_number,
                    sigabbrev_np(signal_number) ? sigabbrev_np(signal_number) : "RT",
                    strsignal(signal_number));
  else
    mq_buffer_print(text, "exited with status %d", (int)status);
  while (tail.length && tail.data[tail.length - 1] == '\n') tail.length--;
  if (tail.length) mq_buffer_add_text(text, "; its stderr ends: ");
  mq_buffer_add(text, tail.data, tail.length);
}

static void blame(mq_child *self, mq_job *job, mq_slice ending, mq_slice traceback) {
  if (!self->shared_type || job->ticket == self->board->running)
    mq_buffer_set(&job->outcome.traceback, traceback);
  mq_type_measure(job->type, mq_now() - self->since);
  if (job->stopped != MQ_NO_VERDICT) {
    record_stopped(self->host, job, job->stopped);
    return;
  }
  mq_buffer_add_text(&job->outcome.text,
                     self->shared_type ? "the runner that it shared " : "the runner ");
  mq_buffer_add(&job->outcome.text, ending.data, ending.length);
  mq_record(self->host, job, self->shared_type ? MQ_COLLATERAL : MQ_CRASH);
}

void mq_child_exited(mq_child *self, int64_t status, int signal_number) {
  mq_buffer ending = {0};
  describe_exit(self, status, signal_number, &ending);
  mq_slice traceback = {self->board->traceback, strnlen(self->board->traceback, MQ_TRACEBACK_SIZE)};
  if (!traceback.length) traceback.data = NULL;
  mq_lease_check(self->host);
  mq_child_revoke(self);
  while (self->jobs.first)
    blame(self, take(self, self->jobs.first), mq_buffer_slice(&ending), traceback);
  if (self->role == MQ_FRAME_INSPECT) {
    mq_loader_exited(self, mq_buffer_slice(&ending), traceback);
  } else if (self->state == MQ_STARTING) {
    mq_log_say(&self->host->log, MQ_ALERT, "runner", "a new one %.*s", (int)ending.length,
               ending.data);
    mq_dispatch_pause(self->host);
  }
  mq_buffer_free(&ending);
}
