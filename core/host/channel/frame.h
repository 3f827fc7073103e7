/* The messages between a supervisor and a runner. A frame's parts point into its source. */
#pragma once

#include "base/buffer.h"

enum { MQ_FRAME_PARTS = 3, MQ_LONGEST_PART = 256 << 20 };

typedef enum {
  /* To a runner. One of the first three comes first. */
  MQ_FRAME_INSPECT, /* parts: the directory, the working directory if that is known */
  MQ_FRAME_SERVE,   /* parts: the bundle, the database */
  MQ_FRAME_SHARE,   /* the same, for cooperative tasks */
  MQ_FRAME_TASK,    /* integer: the token; parts: the task's record. For a batch, the parts are
 its tasks' records and their tokens, and the integer is 1 for a rerun. The third part is the
 traceparent of its span, if the host traces */
  MQ_FRAME_SLOTS,   /* only wakes it: the control block has more slots */
  MQ_FRAME_FLUSHED, /* answers a FLUSH */
  MQ_FRAME_STEPPED, /* answers a STEP. parts: "saved", "declined" or "unknown" */
  MQ_FRAME_STOP,
  MQ_FRAME_QUIT,
  /* From a runner. */
  MQ_FRAME_OUTCOME,  /* integer: the verdict; numbers: the delay, the seconds that it took;
                        parts: the result or message, the traceback, the user message */
  MQ_FRAME_SETTLE,   /* the same for one task of a batch, whose place is the second number */
  MQ_FRAME_LOG,      /* integer: a place in the batch, or 0; parts: the line */
  MQ_FRAME_PROGRESS, /* integer: as for a log; numbers: the fraction; parts: the user message */
  MQ_FRAME_EMIT,     /* integer: as for a log; parts: the value, in JSON */
  MQ_FRAME_FLUSH,    /* it waits until its output is written */
  MQ_FRAME_STEP,     /* parts: the name of a step to save, its value in JSON */
  MQ_FRAME_EXCUSE,   /* numbers: the seconds that it has waited for connections; infinite during
                        a wait */
  MQ_FRAME_BEGAN,    /* for a task that has a span. numbers: when it started */
  MQ_FRAME_SPAN,     /* integer: the id of a child span; numbers: when it began; parts: its start */
  MQ_FRAME_SPAN_END, /* integer and numbers: the same, for its end; parts: more attributes, the
                        type and the message of its error. See trace/attempt.h */
  MQ_FRAME_BACKOFF,  /* numbers: the delay before a retry */
  MQ_FRAME_FREED,    /* a handler's commit may have made other tasks ready */
  MQ_FRAME_REFUSED,  /* parts: why a handler could not connect */
  MQ_FRAME_READY,
  MQ_FRAME_GROWN,
  MQ_FRAME_TYPE,    /* ticket: 1 if cooperative; integer: max_attempts; numbers: timeout, memory;
                       parts: the name */
  MQ_FRAME_BATCHES, /* of the last type. integer: their size; numbers: their wait */
  MQ_FRAME_LOADED,  /* parts: the bundle, the declarations, the directory without links */
  MQ_FRAME_BROKEN,  /* parts: the message */
  MQ_FRAME_KINDS
} mq_frame_kind;

typedef struct {
  mq_frame_kind kind;
  uint64_t ticket; /* which of the runner's tasks it is about */
  int64_t integer;
  double numbers[2];
  mq_slice parts[MQ_FRAME_PARTS];
} mq_frame;

typedef enum { MQ_FRAME_WHOLE, MQ_FRAME_PARTIAL, MQ_FRAME_MALFORMED } mq_frame_status;

void mq_frame_write(mq_buffer *out, const mq_frame *frame);

/* Takes a frame off the front of `bytes`, if it is whole. */
mq_frame_status mq_frame_read(mq_slice *bytes, mq_frame *frame);

typedef struct {
  mq_buffer bytes;
  size_t taken;
} mq_frames;

/* Takes the next frame, if it is whole. It is valid until the next call, or until bytes are added.
 */
bool mq_frames_take(mq_frames *self, mq_frame *frame);
