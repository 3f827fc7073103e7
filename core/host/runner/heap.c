#include "host/runner/heap.h"

#include <stdlib.h>

enum { OVERHEAD = 16 }; /* about what malloc adds to each block */

/* After a refusal, Lua may collect its garbage and ask once more. Anything else is an error. */
static bool may_grow(mq_heap *self, size_t others, size_t size) {
  bool fits = size <= self->limit && others <= self->limit - size;
  if (self->refused) self->ran_out |= !fits || size != self->refused;
  self->refused = fits ? 0 : size;
  return fits;
}

void *mq_heap_allocate(void *heap, void *block, size_t old_size, size_t size) {
  mq_heap *self = heap;
  size_t others = self->used - (block ? old_size + OVERHEAD : 0);
  if (size == 0) {
    free(block);
    self->used = others;
    return NULL;
  }
  if ((!block || size > old_size) && !may_grow(self, others, size)) return NULL;
  block = block ? realloc(block, size) : malloc(size);
  if (block) self->used = others + size + OVERHEAD;
  return block;
}
