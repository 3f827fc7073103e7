/* Writes outcomes and progress in batches: running -> anything. An outcome is kept until the
 * database has it, and is safe to send twice. What arrives during one write goes into the next.
 *
 * No outcome may hold up the others. So a host's write has little time, and if it fails, its
 * outcomes step aside. They are tried again in smaller and smaller groups, in turn with new ones,
 * until the one at fault stands alone:
 *
 *   unsent -> suspects -> refused   it met an error or a lock, and is tried again now and then
 *                      -> slow      it ran out of time, and gets a write with no such limit */
#pragma once

#include "base/clock.h"
#include "pg/request.h"
#include "queue/gathering.h"
#include "queue/worker.h"

/* Outcomes that have each failed alone. */
typedef struct {
  mq_tasks tasks;
  double retry_at;
} mq_retries;

typedef struct {
  mq_worker *worker;
  mq_tasks behind_output; /* their output has to be written first: see emitter.h */
  mq_tasks unsent;
  mq_tasks suspects; /* the tasks of a group are next to each other */
  mq_retries refused;
  mq_retries slow;
  mq_tasks written; /* for the driver to take */
  int writing;      /* how many are in writes that await their reply */
  int batch_size;
  uint32_t groups;   /* how many it has formed */
  bool was_retrying; /* the last write was not of unsent outcomes */
  mq_gathering gathering;
  bool has_progress; /* some task has; the driver sets it */
  bool resends_progress;
  int reports; /* in the last write of progress */
  double progress_at;
  bool has_freed; /* the written ones may have made other tasks ready; for the driver to clear */
} mq_recorder;

/* The write that is under way on one connection. Zeroed, there is none. */
typedef struct {
  mq_recorder *recorder;
  const mq_tasks *source;
  mq_tasks tasks;
  const mq_task *refused; /* it met an error that is news; for the driver to clear */
} mq_write;

typedef struct {
  bool may_gather;  /* plain successes may wait for others */
  bool may_be_slow; /* another connection can take the outcomes that come meanwhile */
} mq_write_options;

/* Takes a task whose outcome has a verdict. */
void mq_recorder_add(mq_recorder *self, mq_task *task);

/* Adds the next write, if one is due. `write` must stay where it is until the reply. */
void mq_recorder_write(mq_recorder *self, mq_write *write, mq_write_options options,
                       mq_alarm *alarm, mq_request *request);

/* Adds the progress of all the running tasks, if that is due. Returns whether it did. */
bool mq_recorder_write_progress(mq_recorder *self, mq_alarm *alarm, mq_request *request);

/* Adds the progress of one. */
void mq_add_progress(const mq_task *task, mq_request *request);

/* How many outcomes wait for a write that won't be slow. */
static inline int mq_recorder_waiting(const mq_recorder *self) {
  return self->unsent.count + self->suspects.count + self->refused.tasks.count;
}

static inline int mq_recorder_unwritten(const mq_recorder *self) {
  return mq_recorder_waiting(self) + self->slow.tasks.count + self->behind_output.count +
         self->writing;
}

/* The size of those that are in no write. */
static inline size_t mq_recorder_bytes(const mq_recorder *self) {
  return self->unsent.bytes + self->suspects.bytes + self->refused.tasks.bytes +
         self->slow.tasks.bytes + self->behind_output.bytes;
}
