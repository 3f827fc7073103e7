/* How an attempt ends. */
#pragma once

#include "base/buffer.h"

/* sql/functions/lifecycle/setbacks.sql says what each but the first two does. */
typedef enum {
  MQ_DONE,
  MQ_COMMITTED, /* done, and already written by a transactional handler */
  MQ_ERROR,
  MQ_TIMEOUT,
  MQ_MEMORY,
  MQ_CRASH,
  MQ_LOST,
  MQ_FAIL,
  MQ_COLLATERAL,
  MQ_SNOOZE,
  MQ_AWAIT,
  MQ_SIGNAL,
  MQ_RELEASE,
  MQ_UNSTARTED,
  MQ_NO_VERDICT
} mq_verdict;

/* Ends in NULL. */
extern const char *const mq_verdict_names[];

/* It owns its buffers. NaN and an untouched buffer stand for null. */
typedef struct {
  mq_verdict verdict;
  double delay;
  double progress;
  int batch_limit; /* for a task that goes back to the queue; 0 leaves the one that it has */
  mq_buffer text;  /* the result in JSON, the failure's message, or what a snooze holds */
  mq_buffer traceback;
  mq_buffer log;
  mq_buffer user_message;
  bool has_progress;    /* that has not been written */
  bool is_replacement;  /* for one that was refused: only its verdict and text are written */
  uint32_t group;       /* of the outcomes that are tried together after a failed write */
  char refused_with[6]; /* the SQLSTATE that it last met by itself */
  bool is_fenced;       /* writing it changed nothing, as the claim no longer had the task */
} mq_outcome;

/* Whether it leaves a row in moonq.failures. */
static inline bool mq_is_failure(mq_verdict verdict) {
  return verdict >= MQ_ERROR && verdict <= MQ_COLLATERAL;
}

/* The verdict whose name is the `kind` in that row. */
static inline mq_verdict mq_failure_kind(mq_verdict verdict) {
  return verdict == MQ_FAIL ? MQ_ERROR : verdict == MQ_COLLATERAL ? MQ_CRASH : verdict;
}

/* Keeps the last lines, for the record of a failure. */
void mq_outcome_log(mq_outcome *self, mq_slice line);

/* NaN and null leave what was reported before. */
void mq_outcome_progress(mq_outcome *self, double fraction, mq_slice user_message);

/* Adds the members of its JSON object, each after a comma. Without a verdict, that is progress. */
void mq_outcome_encode(const mq_outcome *self, bool with_verdict, mq_buffer *json);

void mq_outcome_free(mq_outcome *self);
