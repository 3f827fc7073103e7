#include "host/supervisor/host.h"

static void add_jobs(mq_buffer *ids, mq_buffer *tokens, const mq_jobs *jobs) {
  for (const mq_job *job = jobs->first; job; job = job->next) {
    mq_array_add(ids, (mq_slice){job->task.id, MQ_UUID_SIZE});
    mq_array_add_integer(tokens, job->outcome.token);
  }
}

static void on_audited(mq_host *host, PGresult *const *results, const mq_error *error) {
  if (error) return;
  host->audit.passed_at = host->audit.sent_at;
  int64_t forgotten = mq_binary_integer(mq_binary_column(results[0], "forgotten"));
  if (forgotten)
    mq_log_say(&host->log, MQ_WARN, "rescued", "%lld tasks whose outcome the database had lost",
               (long long)forgotten);
  mq_watch_cancel(host, mq_binary_array(mq_binary_column(results[0], "strays")));
  mq_claimer_rewind(host);
}

bool mq_audit_send(mq_host *host) {
  if (fmax(host->claimer.link.opened_at, host->recorder.link.opened_at) <= host->audit.passed_at)
    return false;
  host->audit.sent_at = mq_now();
  if (host->claimer.token == host->settings->id) { /* it has never claimed */
    host->audit.passed_at = host->audit.sent_at;
    return false;
  }
  mq_parameters parameters = {0};
  mq_add_int8(&parameters, host->settings->id);
  mq_buffer *ids = mq_add_parameter(&parameters);
  mq_buffer *tokens = mq_add_parameter(&parameters);
  mq_array_begin(ids, MQ_UUID);
  mq_array_begin(tokens, MQ_INT8);
  add_jobs(ids, tokens, &host->ready);
  add_jobs(ids, tokens, &host->recorder.outcomes);
  add_jobs(ids, tokens, &host->recorder.writing);
  add_jobs(ids, tokens, &host->recorder.refused);
  for (mq_child *child = host->children; child; child = child->next)
    add_jobs(ids, tokens, &child->jobs);
  mq_link_call(&host->claimer.link, MQ_REQUEST_audit, &parameters, on_audited);
  return true;
}
