/* What takes a request to the collector. The one courier is in core/binding/courier, a library of
 * its own, so that a process which doesn't trace never loads libcurl. */
#pragma once

#include "base/slice.h"

#define MQ_COURIER_CLASS "moonq.courier"

typedef struct {
  long status;         /* of the response, or 0 if none came */
  const char *problem; /* why none came; a constant, so it holds no address or secret */
  double retry_after;  /* seconds, or 0 */
  long rejected;       /* the spans that a successful response says were not taken */
} mq_receipt;

typedef struct mq_courier {
  /* Blocks until the response has come, or the courier's timeout. */
  mq_receipt (*post)(struct mq_courier *self, mq_slice body);

  /* From any thread: makes `post` return at once, now and from now on. */
  void (*dismiss)(struct mq_courier *self);
} mq_courier;
