#include "queue/task.h"

#include <math.h>
#include <stdlib.h>

/* A jsonb is the version of its format, and then its text. */
static mq_slice json_field(mq_slice *rest) {
  mq_slice json = mq_binary_field(rest);
  if (json.length) mq_slice_take(&json, 1);
  return json;
}

/* The fields are those that moonq._start sends. */
bool mq_task_row_read(mq_slice *records, mq_task_row *row) {
  enum { FIELDS = 18 };
  const char *start = records->data;
  if (mq_binary_integer(mq_slice_take(records, 4)) != FIELDS) return false;
  mq_slice id = mq_binary_field(records);
  row->id = id.data;
  row->scheduled_at = mq_binary_integer(mq_binary_field(records));
  row->created_at = mq_binary_integer(mq_binary_field(records));
  row->priority = (int32_t)mq_binary_integer(mq_binary_field(records));
  row->attempt = (int32_t)mq_binary_integer(mq_binary_field(records));
  row->max_attempts = (int32_t)mq_binary_integer(mq_binary_field(records));
  row->no_prefetch = mq_binary_integer(mq_binary_field(records));
  row->alone = mq_binary_integer(mq_binary_field(records));
  row->is_limited = mq_binary_integer(mq_binary_field(records));
  row->batch_limit = (int32_t)mq_binary_integer(mq_binary_field(records));
  row->has_steps = mq_binary_integer(mq_binary_field(records));
  row->parent_id = mq_binary_field(records);
  row->type = mq_binary_field(records);
  row->queue = mq_binary_field(records);
  row->limit_key = mq_binary_field(records);
  row->serial_key = mq_binary_field(records);
  row->meta = json_field(records);
  row->payload = json_field(records);
  if (id.length != MQ_UUID_SIZE || (row->parent_id.data && row->parent_id.length != id.length) ||
      !row->type.data || !row->queue.data || !row->payload.data)
    return false;
  row->record = (mq_slice){start, (size_t)(records->data - start)};
  return true;
}

mq_task *mq_task_new(const mq_task_row *row, int64_t token, bool *out_of_memory) {
  mq_task *self = mq_resize(NULL, sizeof *self + row->record.length, out_of_memory);
  if (!self) return NULL;
  mq_buffer empty = {.out_of_memory = out_of_memory};
  *self = (mq_task){.token = token, .took = NAN, .stopped = MQ_NO_VERDICT};
  self->outcome = (mq_outcome){.verdict = MQ_NO_VERDICT, .delay = NAN, .progress = NAN};
  self->outcome.text = self->outcome.traceback = empty;
  self->outcome.log = self->outcome.user_message = empty;
  memcpy(self->record, row->record.data, row->record.length);
  mq_task_row_read(&(mq_slice){self->record, row->record.length}, &self->row);
  return self;
}

void mq_task_free(mq_task *self) {
  mq_task_move(self, NULL, NULL);
  LIST_REMOVE(self, of_worker);
  mq_outcome_free(&self->outcome);
  mq_output_free(&self->output);
  mq_step_free(&self->step);
  free(self);
}

void mq_task_move(mq_task *self, mq_tasks *list, mq_task *next) {
  if (self->list) {
    *(self->previous ? &self->previous->next : &self->list->first) = self->next;
    *(self->next ? &self->next->previous : &self->list->last) = self->previous;
    self->list->count--;
    self->list->bytes -= self->bytes;
  }
  self->list = list;
  if (!list) return;
  self->next = next;
  self->previous = next ? next->previous : list->last;
  *(self->previous ? &self->previous->next : &list->first) = self;
  *(next ? &next->previous : &list->last) = self;
  self->bytes = self->row.record.length + self->outcome.text.length + self->outcome.log.length +
                self->outcome.traceback.length + self->output.values.length;
  list->count++;
  list->bytes += self->bytes;
}

bool mq_task_is_among(const mq_task *self, mq_slice ids) {
  for (mq_slice id; (id = mq_binary_item(&ids)).length == MQ_UUID_SIZE;)
    if (!memcmp(id.data, self->row.id, MQ_UUID_SIZE)) return true;
  return false;
}

/* From the back, where new tasks mostly belong. */
void mq_tasks_merge(mq_tasks *self, mq_tasks *others) {
  mq_task *previous = self->last;
  for (mq_task *task; (task = others->last);) {
    while (previous && mq_task_precedes(task, previous)) previous = previous->previous;
    mq_task_move(task, self, previous ? previous->next : self->first);
  }
}
