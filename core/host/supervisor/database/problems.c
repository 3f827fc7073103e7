#include "host/supervisor/database/problems.h"
#include "base/clock.h"
#include "base/interval.h"
#include "pg/binary.h"

/* The pauses double, so a new host, which somebody is likely to be watching, looks most often. A
 * look at a large backlog costs the server as much as a thousand tasks. */
static const double FIRST_PAUSE = 5, LONGEST_PAUSE = 60;

static const char LOOK[] =
    "select * from ("
    "  select array_agg(key) as keys, array_agg(kind) as kinds,"
    "    array_agg(message || '. ' || remedy) as messages"
    "  from moonq._database_problems()"
    ") problems, ("
    "  select array_agg(id) as ids, array_agg(type) as types, array_agg(message) as mentions"
    "  from moonq._find_unread_signals()"
    ") unread";

static void log_unread_signals(mq_log *log, const mq_reply *reply) {
  mq_slice ids = mq_binary_array(mq_reply_column(reply, "ids"));
  mq_slice types = mq_binary_array(mq_reply_column(reply, "types"));
  mq_slice mentions = mq_binary_array(mq_reply_column(reply, "mentions"));
  while (ids.length > 0) {
    mq_log_begin(log, MQ_WARN, "unread_signals");
    mq_log_text(log, "type", mq_binary_item(&types));
    mq_log_text(log, "id", mq_binary_item(&ids));
    mq_log_end(log, mq_binary_item(&mentions));
  }
}

static void log_problems(mq_log *log, const mq_reply *reply) {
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

static void on_listed(void *problems, const mq_reply *reply) {
  mq_log *log = ((mq_problems *)problems)->log;
  log_problems(log, reply);
  log_unread_signals(log, reply);
}

bool mq_problems_look(mq_problems *self, mq_request *request) {
  if (mq_now() < self->look_at) return false;
  self->pause = fmin(fmax(2 * self->pause, FIRST_PAUSE), LONGEST_PAUSE);
  self->look_at = mq_now() + mq_interval(self->pause);
  request->callback = (mq_callback){on_listed, self};
  mq_add_statement(request, "set local lock_timeout = '200ms'");
  mq_add_statement(request, LOOK);
  return true;
}
