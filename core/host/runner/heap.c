#include "host/runner/heap.h"
#include "base/clock.h"
#include "base/libc.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* malloc hands out steps of 16 bytes, less 8 that it keeps. */
enum { STEP = 16, KEPT = 8, MOST_SPARE = 1 << 20 };

static size_t class_of(size_t size) {
  return size > SIZE_MAX / 2 ? SIZE_MAX / 2 / STEP : (size + KEPT - 1) / STEP;
}

static size_t cost_of(size_t size) {
  return (class_of(size) + 1) * STEP;
}

static void *take(mq_heap *self, size_t size) {
  size_t class = class_of(size);
  if (class >= MQ_SIZE_CLASSES) return malloc(size);
  void *block = self->spare[class];
  if (!block) return malloc(cost_of(size) - KEPT);
  memcpy(&self->spare[class], block, sizeof block);
  self->spare_bytes -= cost_of(size);
  return block;
}

static void give(mq_heap *self, void *block, size_t size) {
  size_t class = class_of(size);
  if (class >= MQ_SIZE_CLASSES || self->spare_bytes > MOST_SPARE) {
    free(block);
    return;
  }
  memcpy(block, &self->spare[class], sizeof block);
  self->spare[class] = block;
  self->spare_bytes += cost_of(size);
}

/* Refused a new object, Lua collects its garbage and asks once more. A luaL_Buffer raises at once,
 * which would count garbage against the task. So one block that is no object may pass the limit,
 * and the next object, such as the buffer's string, brings the collection. */
static bool may_grow(mq_heap *self, size_t others, size_t size, bool is_object) {
  bool fits = size <= self->limit && others <= self->limit - size;
  if (!fits && !is_object && others <= self->limit && size <= self->overdraft) {
    *self->overdrawn_at = mq_now();
    fits = true;
  }
  if (self->refused) {
    self->ran_out |= !fits || size != self->refused;
    malloc_trim(0); /* or the supervisor would still see the garbage, as resident memory */
  }
  self->refused = fits ? 0 : size;
  return fits;
}

void *mq_heap_allocate(void *heap, void *block, size_t old_size, size_t size) {
  mq_heap *self = heap;
  size_t others = self->used - (block ? cost_of(old_size) : 0);
  if (size == 0) {
    if (block) give(self, block, old_size);
    self->used = others;
    return NULL;
  }
  bool is_object = !block && old_size != 0; /* then that is its type */
  if ((!block || size > old_size) && !may_grow(self, others, size, is_object)) return NULL;
  block = block ? realloc(block, cost_of(size) - KEPT) : take(self, size);
  if (block) self->used = others + cost_of(size);
  return block;
}
