#include "queue/cursors.h"

static bool holds(const mq_buffer *buffer, mq_slice bytes) {
  return buffer->length == bytes.length &&
         (bytes.length == 0 || memcmp(buffer->data, bytes.data, bytes.length) == 0);
}

static bool is_for(const mq_cursor *cursor, mq_slice types, mq_slice queues) {
  return holds(&cursor->types, types) && holds(&cursor->queues, queues);
}

static void free_cursor(mq_cursor *cursor) {
  mq_buffer_free(&cursor->types);
  mq_buffer_free(&cursor->queues);
  mq_buffer_free(&cursor->value);
}

void mq_cursors_choose(mq_cursors *self, mq_slice types, mq_slice queues, bool *out_of_memory) {
  size_t place = 0;
  while (place < MQ_CURSORS - 1 && !is_for(&self->recent[place], types, queues)) place++;
  mq_cursor chosen = self->recent[place];
  chosen.types.out_of_memory = chosen.queues.out_of_memory = out_of_memory;
  chosen.value.out_of_memory = out_of_memory;
  if (!is_for(&chosen, types, queues)) {
    free_cursor(&chosen);
    mq_buffer_set(&chosen.types, types);
    mq_buffer_set(&chosen.queues, queues);
  }
  memmove(&self->recent[1], &self->recent[0], place * sizeof chosen);
  self->recent[0] = chosen;
}

void mq_cursors_free(mq_cursors *self) {
  for (int place = 0; place < MQ_CURSORS; place++) free_cursor(&self->recent[place]);
}
