/* Writes outcomes and progress in batches, and does the host's share of the chores. An outcome is
 * kept until the database has it; what arrives during one write goes into the next. */
#ifndef MOONQ_HOST_SUPERVISOR_RECORDER_H
#define MOONQ_HOST_SUPERVISOR_RECORDER_H

#include "host/supervisor/job.h"
#include "host/supervisor/link.h"
#include "host/supervisor/log.h"

typedef struct {
  mq_link link;
  mq_jobs outcomes;
  mq_jobs writing;
  mq_jobs refused; /* each failed by itself, and is tried again alone */
  int batch_size;
  double write_at; /* until when the outcomes may wait for others */
  double retry_at;
  bool is_retrying; /* the write is of a refused one */
  bool has_progress;
  bool resends_progress;
  int reports; /* in the last write of progress */
  double progress_at;
  bool has_swept;
  bool is_pruning;
  double swept_at;
  double sweep_at;
  double prune_at;
} mq_recorder;

/* Takes a job that is in no list. */
void mq_record(mq_host *host, mq_job *job, mq_verdict verdict);

void mq_recorder_advance(mq_host *host);

int mq_recorder_unwritten(const mq_recorder *self);

/* Begins a log line about a job. */
void mq_log_job(mq_log *log, mq_level level, const char *event, const mq_job *job);

#endif
