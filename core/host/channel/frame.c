#include "host/channel/frame.h"

typedef struct {
  uint32_t kind;
  int32_t lengths[MQ_FRAME_PARTS]; /* negative for null */
  uint64_t ticket;
  int64_t integer;
  double numbers[2];
} header;

void mq_frame_write(mq_buffer *out, const mq_frame *frame) {
  header head = {
      frame->kind, {0}, frame->ticket, frame->integer, {frame->numbers[0], frame->numbers[1]}};
  for (int i = 0; i < MQ_FRAME_PARTS; i++)
    head.lengths[i] = frame->parts[i].data ? (int32_t)frame->parts[i].length : -1;
  mq_buffer_add(out, &head, sizeof head);
  for (int i = 0; i < MQ_FRAME_PARTS; i++)
    if (frame->parts[i].data) mq_buffer_add(out, frame->parts[i].data, frame->parts[i].length);
}

mq_frame_status mq_frame_read(mq_slice *bytes, mq_frame *frame) {
  header head;
  mq_slice rest = *bytes;
  if (!mq_slice_take(&rest, sizeof head).data) return MQ_FRAME_PARTIAL;
  memcpy(&head, bytes->data, sizeof head);
  if (head.kind >= MQ_FRAME_KINDS) return MQ_FRAME_MALFORMED;
  *frame = (mq_frame){.kind = head.kind,
                      .ticket = head.ticket,
                      .integer = head.integer,
                      .numbers = {head.numbers[0], head.numbers[1]}};
  for (int i = 0; i < MQ_FRAME_PARTS; i++) {
    if (head.lengths[i] > MQ_LONGEST_PART) return MQ_FRAME_MALFORMED;
    if (head.lengths[i] >= 0) frame->parts[i] = mq_slice_take(&rest, (size_t)head.lengths[i]);
  }
  if (!rest.data) return MQ_FRAME_PARTIAL;
  *bytes = rest;
  return MQ_FRAME_WHOLE;
}

bool mq_frames_take(mq_frames *self, mq_frame *frame) {
  if (self->taken > self->bytes.length / 2) {
    mq_buffer_drop(&self->bytes, self->taken);
    self->taken = 0;
  }
  mq_slice rest = mq_buffer_slice(&self->bytes);
  mq_slice_take(&rest, self->taken);
  if (mq_frame_read(&rest, frame) != MQ_FRAME_WHOLE) return false;
  self->taken = self->bytes.length - rest.length;
  return true;
}
