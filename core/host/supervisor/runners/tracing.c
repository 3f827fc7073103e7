#include "host/supervisor/runners/tracing.h"
#include "host/supervisor/runners/batch.h"
#include "trace/attempt.h"

#include <stdlib.h>

static mq_slice id_of(const mq_task *task, char text[MQ_UUID_TEXT_SIZE]) {
  return (mq_slice){mq_uuid_text(text, task->row.id), MQ_UUID_TEXT_SIZE - 1};
}

static void note_trace_id(mq_task *task, const mq_attempt_span *span) {
  memcpy(task->trace_id, span->context.trace_id, sizeof task->trace_id);
}

/* A task that was revoked before it started comes here again. */
void mq_tracing_open(mq_tracer *tracer, mq_task *task, mq_frame *frame) {
  mq_tracing_end(task, MQ_UNSTARTED);
  mq_attempt_span *span = task->span = mq_allocate(sizeof *span);
  char id[MQ_UUID_TEXT_SIZE];
  if (task->batch) {
    mq_attempt_span_open_batch(span, tracer);
    for (mq_task *one = task->batch->tasks.first; one; one = one->next) {
      mq_attempt_span_add_task(span, id_of(one, id), one->row.meta);
      note_trace_id(one, span);
    }
  } else {
    mq_attempt_span_open(span, tracer, id_of(task, id), task->row.meta);
  }
  note_trace_id(task, span);
  frame->parts[2] = mq_traceparent_text(&span->context);
}

void mq_tracing_read(mq_task *task, const mq_frame *frame) {
  mq_attempt_span *span = task->span;
  const mq_slice *parts = frame->parts;
  if (!span) return;
  if (frame->kind == MQ_FRAME_BEGAN)
    span->began_at = frame->numbers[0];
  else if (frame->kind == MQ_FRAME_SPAN)
    mq_attempt_span_begin_child(span, frame->integer, frame->numbers[0], parts[0]);
  else if (frame->kind == MQ_FRAME_SPAN_END)
    mq_attempt_span_end_child(span, frame->integer, frame->numbers[0], parts[0],
                              (mq_span_error){parts[1], parts[2]});
  else
    mq_attempt_span_settle(span, (mq_verdict)frame->integer, parts[0]);
}

void mq_tracing_end(mq_task *task, mq_verdict verdict) {
  mq_attempt_span *span = task->span;
  if (!span) return;
  char id[MQ_UUID_TEXT_SIZE];
  mq_span_subject subject = {task->row.type, id_of(task, id), task->row.queue, task->row.attempt};
  double ended_at = isnan(task->took) ? mq_now() : span->began_at + task->took;
  mq_attempt_span_end(span, &subject, ended_at, verdict, mq_buffer_slice(&task->outcome.text));
  mq_attempt_span_close(span);
  free(span);
  task->span = NULL;
}
