#include "queue/watched.h"

#include <stdlib.h>

enum { TAIL_BYTES = 6 };

void mq_watched_add(mq_watched *self, const char *id) {
  const char *dash = strrchr(id, '-');
  if (dash) self->tails[self->count++ % MQ_MOST_WATCHED] = strtoull(dash + 1, NULL, 16);
}

bool mq_watched_has(const mq_watched *self, const mq_task *task) {
  uint64_t tail = 0;
  for (int i = MQ_UUID_SIZE - TAIL_BYTES; i < MQ_UUID_SIZE; i++)
    tail = tail << 8 | (unsigned char)task->row.id[i];
  for (uint64_t i = 0; i < self->count && i < MQ_MOST_WATCHED; i++)
    if (self->tails[i] == tail) return true;
  return false;
}
