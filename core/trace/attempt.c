#include "trace/attempt.h"

#include <math.h>
#include <stdlib.h>

/* A thousand links are about 200 kB. */
enum { MOST_LINKS = 1000, MOST_OPEN_CHILDREN = 256, LONGEST_CHILD = 8 << 10 };

typedef struct mq_child_span {
  struct mq_child_span *next;
  int64_t id;
  double began_at;
  size_t length;
  char start[];
} mq_child_span;

static void reset(mq_attempt_span *self, mq_tracer *tracer) {
  *self = (mq_attempt_span){
      .tracer = tracer,
      .context = {.version = "00-", .first_dash = '-', .second_dash = '-', .flags = "00"},
      .began_at = NAN};
  self->state = self->links = self->first_message =
      (mq_buffer){.out_of_memory = &tracer->out_of_memory};
  mq_tracer_draw_id(tracer, self->context.span_id, MQ_SPAN_ID_SIZE);
}

static uint64_t flags_of(const mq_traceparent *context) {
  return mq_hex_read(context->flags, sizeof context->flags);
}

static void add_flags(mq_traceparent *context, uint64_t flags) {
  mq_hex_write(context->flags, sizeof context->flags, flags_of(context) | flags);
}

/* `parent` may be NULL. */
static void ask_sampler(mq_attempt_span *self, const mq_traceparent *parent) {
  if (mq_tracer_samples(self->tracer, self->context.trace_id, parent))
    add_flags(&self->context, MQ_SAMPLED);
}

void mq_attempt_span_open(mq_attempt_span *self, mq_tracer *tracer, mq_slice id, mq_slice meta) {
  reset(self, tracer);
  mq_traceparent parent;
  self->has_parent = mq_traceparent_read(meta, &parent);
  if (self->has_parent) {
    memcpy(self->context.trace_id, parent.trace_id, MQ_TRACE_ID_SIZE);
    memcpy(self->parent_id, parent.span_id, MQ_SPAN_ID_SIZE);
    mq_buffer_set(&self->state, mq_tracestate_read(meta));
    add_flags(&self->context, flags_of(&parent) & MQ_RANDOM_TRACE_ID);
  } else {
    mq_tracer_derive_id(id, self->context.trace_id);
  }
  ask_sampler(self, self->has_parent ? &parent : NULL);
}

void mq_attempt_span_open_batch(mq_attempt_span *self, mq_tracer *tracer) {
  reset(self, tracer);
  mq_tracer_draw_id(tracer, self->context.trace_id, MQ_TRACE_ID_SIZE);
}

/* A batch is sampled if any one of its tasks asks for that. */
void mq_attempt_span_add_task(mq_attempt_span *self, mq_slice id, mq_slice meta) {
  mq_traceparent parent;
  bool has_parent = mq_traceparent_read(meta, &parent);
  self->tasks++;
  ask_sampler(self, has_parent ? &parent : NULL);
  if (!has_parent || ++self->parents > MOST_LINKS) return;
  mq_buffer *links = &self->links;
  mq_buffer_add(links, ",", self->parents > 1);
  mq_otlp_begin(links, parent.trace_id, parent.span_id, mq_tracestate_read(meta));
  mq_buffer_add_text(links, ",\"attributes\":[" MQ_OTLP_CONSTANT("messaging.system", "moonq"));
  mq_otlp_text(links, "messaging.message.id", id);
  mq_buffer_add_text(links, "]}");
}

void mq_attempt_span_settle(mq_attempt_span *self, mq_verdict verdict, mq_slice message) {
  if (!mq_is_failure(verdict) || self->failed_tasks++ > 0) return;
  self->first_failure = verdict;
  mq_buffer_set(&self->first_message, message);
}

void mq_attempt_span_begin_child(mq_attempt_span *self, int64_t id, double at, mq_slice start) {
  bool fits = self->child_count < MOST_OPEN_CHILDREN && start.data && start.length <= LONGEST_CHILD;
  mq_child_span *child = fits ? malloc(sizeof *child + start.length) : NULL;
  if (!child) {
    mq_exporter_add(&self->tracer->exporter, (mq_slice){0});
    return;
  }
  *child = (mq_child_span){self->children, id, at, start.length};
  memcpy(child->start, start.data, start.length);
  self->children = child;
  self->child_count++;
}

void mq_attempt_span_end_child(mq_attempt_span *self, int64_t id, double at, mq_slice attributes,
                               mq_span_error error) {
  mq_child_span **place = &self->children;
  while (*place && (*place)->id != id) place = &(*place)->next;
  mq_child_span *child = *place;
  if (!child) return;
  *place = child->next;
  self->child_count--;
  mq_buffer *out = &self->tracer->span;
  char span_id[MQ_SPAN_ID_SIZE];
  mq_hex_write(span_id, MQ_SPAN_ID_SIZE, (uint64_t)id);
  mq_otlp_begin(out, self->context.trace_id, span_id, mq_buffer_slice(&self->state));
  mq_buffer_add(out, child->start, child->length);
  mq_buffer_add(out, attributes.data, attributes.length);
  mq_tracer_export(self->tracer, child->began_at, at, error);
  free(child);
}

/* The types are the kinds of moonq.failures. */
static mq_span_error error_of(mq_verdict verdict, mq_slice message) {
  if (!mq_is_failure(verdict)) return (mq_span_error){0};
  return (mq_span_error){mq_slice_of(mq_verdict_names[mq_failure_kind(verdict)]), message};
}

static const char *outcome_name(mq_verdict verdict) {
  if (mq_is_failure(verdict)) return "failed";
  if (verdict == MQ_AWAIT || verdict == MQ_SIGNAL) return "waiting";
  return verdict == MQ_SNOOZE ? "snoozed" : verdict == MQ_RELEASE ? "released" : "done";
}

static void add_relatives(mq_buffer *out, const mq_attempt_span *self) {
  if (self->has_parent) {
    mq_buffer_add_text(out, ",\"parentSpanId\":\"");
    mq_buffer_add(out, self->parent_id, MQ_SPAN_ID_SIZE);
    mq_buffer_add_text(out, "\"");
  }
  if (self->parents > 0) {
    mq_buffer_add_text(out, ",\"links\":[");
    mq_buffer_add(out, self->links.data, self->links.length);
    mq_buffer_add_text(out, "]");
  }
  if (self->parents > MOST_LINKS) {
    mq_buffer_add_text(out, ",\"droppedLinksCount\":");
    mq_otlp_digits(out, (uint64_t)(self->parents - MOST_LINKS));
  }
}

/* The escaped type comes with an opening quote, which gives way to the space before it. */
static void add_name(mq_buffer *out, mq_slice type) {
  mq_buffer_add_text(out, ",\"name\":\"process");
  size_t quote = out->length;
  mq_buffer_add_escaped(out, type, true);
  if (out->length > quote) out->data[quote] = ' ';
}

static void add_attributes(mq_buffer *out, const mq_attempt_span *self,
                           const mq_span_subject *subject, mq_verdict verdict) {
  mq_buffer_add_text(out, ",\"attributes\":[" MQ_OTLP_CONSTANT("messaging.system", "moonq"));
  mq_buffer_add_text(out, "," MQ_OTLP_CONSTANT("messaging.operation.name", "process"));
  mq_buffer_add_text(out, "," MQ_OTLP_CONSTANT("messaging.operation.type", "process"));
  mq_otlp_text(out, "messaging.destination.name", subject->type);
  if (self->tasks > 0) {
    mq_otlp_integer(out, "messaging.batch.message_count", (uint64_t)self->tasks);
    mq_otlp_integer(out, "moonq.batch.failed_count", (uint64_t)self->failed_tasks);
  } else {
    mq_otlp_text(out, "messaging.message.id", subject->id);
    mq_otlp_text(out, "moonq.queue", subject->queue);
    mq_otlp_integer(out, "moonq.attempt", (uint64_t)subject->attempt);
    mq_otlp_text(out, "moonq.outcome", mq_slice_of(outcome_name(verdict)));
  }
}

void mq_attempt_span_end(mq_attempt_span *self, const mq_span_subject *subject, double at,
                         mq_verdict verdict, mq_slice message) {
  if (isnan(self->began_at) || !(flags_of(&self->context) & MQ_SAMPLED)) return;
  mq_span_error error = error_of(verdict, message);
  while (self->children)
    mq_attempt_span_end_child(self, self->children->id, at, (mq_slice){0}, error);
  if (!error.type.data && self->failed_tasks > 0)
    error = error_of(self->first_failure, mq_buffer_slice(&self->first_message));
  mq_buffer *out = &self->tracer->span;
  mq_otlp_begin(out, self->context.trace_id, self->context.span_id, mq_buffer_slice(&self->state));
  add_relatives(out, self);
  add_name(out, subject->type);
  mq_buffer_add_text(out, ",\"kind\":5"); /* a consumer */
  add_attributes(out, self, subject, verdict);
  mq_tracer_export(self->tracer, self->began_at, at, error);
}

void mq_attempt_span_close(mq_attempt_span *self) {
  for (mq_child_span *child; (child = self->children); free(child)) self->children = child->next;
  mq_buffer_free(&self->state);
  mq_buffer_free(&self->links);
  mq_buffer_free(&self->first_message);
}
