#include "host/runner/heap.h"

#include <stdlib.h>

enum { OVERHEAD = 16 }; /* about what malloc adds to each block */

void *mq_heap_allocate(void *heap, void *block, size_t old_size, size_t size) {
  mq_heap *self = heap;
  size_t others = self->used - (block ? old_size + OVERHEAD : 0);
  if (size == 0) {
    free(block);
    self->used = others;
    return NULL;
  }
  if ((!block || size > old_size) && (size > self->limit || others > self->limit - size)) {
    self->refused = size;
    return NULL;
  }
  /* After a refusal, Lua collects its garbage and asks again. */
  if (size == self->refused) self->refused = 0;
  block = block ? realloc(block, size) : malloc(size);
  if (block) self->used = others + size + OVERHEAD;
  return block;
}
