/* The spans of the attempts that runners make. Only a task that was sent with a tracer has one. */
#pragma once

#include "host/channel/frame.h"
#include "queue/task.h"
#include "trace/tracer.h"

/* Gives a span to a task or a stand-in that is being sent, and its context to the frame. */
void mq_tracing_open(mq_tracer *tracer, mq_task *task, mq_frame *frame);

/* Takes in a BEGAN, SPAN, SPAN_END or SETTLE frame about it. */
void mq_tracing_read(mq_task *task, const mq_frame *frame);

/* Exports the span, if the attempt began, and frees it. */
void mq_tracing_end(mq_task *task, mq_verdict verdict);
