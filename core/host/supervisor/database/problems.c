#include "host/supervisor/database/problems.h"
#include "base/clock.h"
#include "pg/binary.h"

/* The pauses double, so a new host, which somebody is likely to be watching, looks most often. A
 * look at a large backlog costs the server as much as a thousand tasks. */
static const double FIRST_PAUSE = 5, LONGEST_PAUSE = 60;

static void on_listed(void *problems, const mq_reply *reply) {
  mq_log *log = ((mq_problems *)problems)->log;
  mq_slice keys = mq_binary_array(mq_reply_column(reply, "keys"));
  mq_slice kinds = mq_binary_array(mq_reply_column(reply, "kinds"));
  mq_slice messages = mq_binary_array(mq_reply_column(reply, "messages"));
  while (keys.length > 0) {
    mq_slice key = mq_binary_item(&keys);
    mq_slice kind = mq_binary_item(&kinds);
    mq_slice message = mq_binary_item(&messages);
    if (!mq_log_is_news(log, key)) continue;
    mq_log_begin(log, MQ_WARN, "problem");
    mq_log_text(log, "kind", kind);
    mq_log_end(log, message);
  }
}

bool mq_problems_look(mq_problems *self, mq_request *request) {
  if (mq_now() < self->look_at) return false;
  self->pause = fmin(fmax(2 * self->pause, FIRST_PAUSE), LONGEST_PAUSE);
  self->look_at = mq_now() + self->pause;
  request->callback = (mq_callback){on_listed, self};
  mq_add_statement(request, "set local lock_timeout = '200ms'");
  mq_add_statement(request, "select array_agg(key) as keys, array_agg(kind) as kinds,"
                            " array_agg(message || '. ' || remedy) as messages"
                            " from moonq._database_problems()");
  return true;
}
