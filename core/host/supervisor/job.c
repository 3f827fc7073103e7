#include "host/supervisor/job.h"

#include <math.h>
#include <stdlib.h>

mq_job *mq_job_new(const mq_task *task, int64_t token) {
  mq_job *job = mq_allocate(sizeof *job + task->record.length);
  memcpy(job->record, task->record.data, task->record.length);
  mq_task_read(&(mq_slice){job->record, task->record.length}, &job->task);
  job->outcome = (mq_outcome){.id = job->task.id, .token = token, .delay = NAN, .progress = NAN};
  job->bytes = task->record.length;
  job->took = NAN;
  job->stopped = MQ_NO_VERDICT;
  return job;
}

void mq_job_free(mq_job *job) {
  mq_outcome_free(&job->outcome);
  free(job);
}

static void insert_after(mq_jobs *self, mq_job *previous, mq_job *job) {
  job->previous = previous;
  job->next = previous ? previous->next : self->first;
  *(previous ? &previous->next : &self->first) = job;
  *(job->next ? &job->next->previous : &self->last) = job;
  self->count++;
  self->bytes += job->bytes;
}

void mq_jobs_append(mq_jobs *self, mq_job *job) {
  insert_after(self, self->last, job);
}

mq_job *mq_jobs_remove(mq_jobs *self, mq_job *job) {
  if (self->first == job) self->first = job->next;
  if (self->last == job) self->last = job->previous;
  if (job->previous) job->previous->next = job->next;
  if (job->next) job->next->previous = job->previous;
  self->count--;
  self->bytes -= job->bytes;
  return job;
}

void mq_jobs_merge(mq_jobs *self, mq_jobs *others) {
  mq_job *previous = self->last;
  while (others->last) {
    mq_job *job = mq_jobs_remove(others, others->last);
    while (previous && mq_task_compare(&previous->task, &job->task) > 0)
      previous = previous->previous;
    insert_after(self, previous, job);
  }
}

void mq_jobs_free(mq_jobs *self) {
  while (self->first) mq_job_free(mq_jobs_remove(self, self->first));
}

bool mq_job_is_among(const mq_job *job, mq_slice ids) {
  for (mq_slice id; (id = mq_binary_item(&ids)).length == MQ_UUID_SIZE;)
    if (!memcmp(id.data, job->task.id, MQ_UUID_SIZE)) return true;
  return false;
}
