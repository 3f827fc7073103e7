#include "host/supervisor/database/spare.h"

/* Seconds for which the usual link must have been busy. The first is longer than a healthy write or
 * sweep takes. The second is for a spare that is open anyway, which it stays for LINGER. */
static const double HELD_UP = 0.3, BUSY = 0.02, LINGER = 5;

static bool has_been_busy(const mq_link *link, double seconds) {
  return link->awaits_reply && mq_is_due(link->alarm, link->sent_at + seconds);
}

bool mq_spare_advance(mq_spare *self, const mq_link *usual, bool has_work, double demoted_at) {
  mq_link *link = &self->link;
  if (has_work && has_been_busy(usual, HELD_UP)) self->needed_until = link->alarm->now + LINGER;
  if (!link->awaits_reply && mq_is_due(link->alarm, self->needed_until)) {
    if (link->connection.pg || link->connection.dial) mq_link_close(link);
    return false;
  }
  return mq_link_advance(link, demoted_at) && has_work && has_been_busy(usual, BUSY);
}
