#include "host/supervisor/handlers.h"
#include "pg/parameters.h"

#include <math.h>
#include <stdlib.h>

enum { REMEMBERED_SAMPLES = 16 };
static const double QUICK = 0.02, QUICK_IF_COOPERATIVE = 0.2, CLEARLY_SLOW = 0.1;

mq_handlers *mq_handlers_new(void) {
  return mq_handlers_retain(mq_allocate(sizeof(mq_handlers)));
}

mq_handlers *mq_handlers_retain(mq_handlers *self) {
  self->holders++;
  return self;
}

void mq_handlers_release(mq_handlers *self) {
  if (!self || --self->holders > 0) return;
  for (int i = 0; i < self->count; i++) mq_buffer_free(&self->types[i].name);
  mq_buffer_free(&self->bundle);
  mq_buffer_free(&self->declarations);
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
  if (frame->kind == MQ_FRAME_LOADED) {
    mq_buffer_set(&self->bundle, frame->parts[0]);
    mq_buffer_set(&self->declarations, frame->parts[1]);
    if (self->types) qsort(self->types, (size_t)self->count, sizeof *self->types, compare_names);
    return;
  }
  size_t size = (size_t)self->count++ * sizeof(mq_type);
  mq_buffer types = {(char *)self->types, size, size};
  mq_type type = {.timeout = frame->numbers[0],
                  .memory = frame->numbers[1],
                  .max_attempts = (int32_t)frame->integer,
                  .is_cooperative = frame->ticket};
  mq_buffer_add(&type.name, frame->parts[0].data, frame->parts[0].length);
  mq_buffer_add(&types, &type, sizeof type);
  self->types = (mq_type *)types.data;
}

mq_type *mq_handlers_find(const mq_handlers *self, mq_slice name) {
  mq_type key = {.name = {(char *)name.data, name.length, 0}};
  return bsearch(&key, self->types, (size_t)self->count, sizeof key, compare_names);
}

void mq_handlers_add_names(const mq_handlers *self, mq_buffer *array, bool only_quick) {
  mq_array_begin(array, MQ_TEXT);
  for (int i = 0; i < self->count; i++)
    if (!only_quick || mq_type_is_quick(&self->types[i]))
      mq_array_add(array, mq_buffer_slice(&self->types[i].name));
}

/* A runner that merely lost the processor for a while must not make its type look slow. */
void mq_type_measure(mq_type *self, double seconds) {
  self->samples += self->samples < REMEMBERED_SAMPLES;
  if (self->samples == 1 || (seconds > CLEARLY_SLOW && seconds > 2 * self->pace))
    self->pace = seconds;
  else
    self->pace += (fmin(seconds, 8 * self->pace + 1e-4) - self->pace) / self->samples;
}

bool mq_type_is_quick(const mq_type *self) {
  return self->samples > 0 && self->pace < (self->is_cooperative ? QUICK_IF_COOPERATIVE : QUICK);
}
