/* A handler can write anything to its runner's ring. What reads as a frame must write back the
 * same. */
#include "host/channel/frame.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  mq_slice rest = {(const char *)data, size};
  mq_buffer again = {0};
  mq_buffer escaped = {0};
  for (mq_frame frame; mq_frame_read(&rest, &frame) == MQ_FRAME_WHOLE;) {
    mq_frame_write(&again, &frame);
    mq_buffer_add_escaped(&escaped, frame.parts[0], true);
  }
  if (again.length != size - rest.length) abort();
  for (size_t i = 0; i < escaped.length; i++)
    if ((unsigned char)escaped.data[i] < ' ') abort();
  mq_buffer_free(&again);
  mq_buffer_free(&escaped);
  return 0;
}
