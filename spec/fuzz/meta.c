/* Whatever the bytes, reading a trace's context from them stays inside them, and gives nothing that
 * could end a JSON string or a header. */
#include "trace/context.h"

#include <assert.h>

static void check_plain(mq_slice text) {
  for (size_t i = 0; i < text.length; i++)
    assert(text.data[i] >= ' ' && text.data[i] != '"' && text.data[i] != '\\');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  mq_slice meta = {(const char *)data, size};
  mq_traceparent parent;
  bool has_parent = mq_traceparent_read(meta, &parent);
  if (has_parent) check_plain(mq_traceparent_text(&parent));
  mq_slice state = mq_tracestate_read(meta);
  if (!state.data) return 0;
  assert(has_parent);
  check_plain(state);
  return 0;
}
