/* A second connection for outcomes, which is open only while the first is being held up, as by a
 * chore or a write that an application's trigger makes slow. It takes only quick writes. */
#pragma once

#include "host/supervisor/database/link.h"

typedef struct {
  mq_link link;
  double needed_until; /* it is closed after that */
} mq_spare;

/* Opens or closes it. `has_work` says that outcomes are waiting for `usual`. Returns whether they
 * should be sent on the spare now. */
bool mq_spare_advance(mq_spare *self, const mq_link *usual, bool has_work, double demoted_at);
