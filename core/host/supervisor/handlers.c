#include "host/supervisor/handlers.h"

#include <math.h>
#include <stdlib.h>

enum { REMEMBERED_SAMPLES = 16 };
static const double QUICK = 0.02, QUICK_IF_COOPERATIVE = 0.2, CLEARLY_SLOW = 0.1;

mq_handlers *mq_handlers_retain(mq_handlers *self) {
  self->references++;
  return self;
}

void mq_handlers_release(mq_handlers *self) {
  if (!self || --self->references > 0) return;
  for (int i = 0; i < self->count; i++) mq_buffer_free(&self->types[i].name);
  mq_buffer_free(&self->bundle);
  mq_buffer_free(&self->declarations);
  mq_buffer_free(&self->origin);
  mq_buffer_free(&self->problem);
  free(self->types);
  free(self);
}

static int compare_names(const void *one, const void *other) {
  const mq_buffer *a = &((const mq_type *)one)->name;
  const mq_buffer *b = &((const mq_type *)other)->name;
  return a->length == b->length  ? memcmp(a->data, b->data, a->length)
         : a->length < b->length ? -1
                                 : 1;
}

void mq_handlers_learn(mq_handlers *self, const mq_frame *frame) {
  if (frame->kind == MQ_FRAME_BROKEN) {
    mq_buffer_add(&self->problem, frame->parts[0].data, frame->parts[0].length);
  } else if (frame->kind == MQ_FRAME_LOADED) {
    mq_buffer_set(&self->bundle, frame->parts[0]);
    mq_buffer_set(&self->declarations, frame->parts[1]);
    mq_buffer_set(&self->origin, frame->parts[2]);
    if (self->types) qsort(self->types, (size_t)self->count, sizeof *self->types, compare_names);
    self->is_loaded = true;
  } else if (frame->kind == MQ_FRAME_BATCHES) {
    if (!self->count) return;
    self->types[self->count - 1].batch_size = (int)frame->integer;
    self->types[self->count - 1].batch_wait = frame->numbers[0];
  } else {
    self->types = mq_resize(self->types, (size_t)(self->count + 1) * sizeof(mq_type), NULL);
    mq_type *type = &self->types[self->count++];
    *type = (mq_type){.timeout = frame->numbers[0],
                      .memory = frame->numbers[1],
                      .max_attempts = (int32_t)frame->integer,
                      .is_cooperative = frame->ticket};
    mq_buffer_add(&type->name, frame->parts[0].data, frame->parts[0].length);
  }
}

mq_type *mq_handlers_find(const mq_handlers *self, mq_slice name) {
  mq_type key = {.name = {.data = (char *)name.data, .length = name.length}};
  return bsearch(&key, self->types, (size_t)self->count, sizeof key, compare_names);
}

/* A runner that merely lost the processor for a while must not make its type look slow. */
void mq_type_measure(mq_type *self, double seconds) {
  self->samples += self->samples < REMEMBERED_SAMPLES;
  if (self->samples == 1 || (seconds > CLEARLY_SLOW && seconds > 2 * self->duration))
    self->duration = seconds;
  else
    self->duration += (fmin(seconds, 8 * self->duration + 1e-4) - self->duration) / self->samples;
}

bool mq_type_is_quick(const mq_type *self) {
  return self->samples > 0 && !self->batch_size &&
         self->duration < (self->is_cooperative ? QUICK_IF_COOPERATIVE : QUICK);
}
