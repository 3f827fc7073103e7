#include "host/supervisor/health.h"
#include "base/clock.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <unistd.h>

enum { MOST_CONNECTIONS = 32, IDLE_SECONDS = 10 };

static void add_gauge(mq_buffer *out, const char *name, const char *help, int value) {
  mq_buffer_print(out, "# HELP moonq_host_%s %s\n# TYPE moonq_host_%s gauge\nmoonq_host_%s %d\n",
                  name, help, name, name, value);
}

static void add_spans(mq_buffer *out, const mq_exporter *exporter) {
  mq_buffer_print(
      out,
      "# HELP moonq_host_spans_total Spans that the collector has taken, or never will.\n"
      "# TYPE moonq_host_spans_total counter\n"
      "moonq_host_spans_total{outcome=\"sent\"} %" PRIu64 "\n"
      "moonq_host_spans_total{outcome=\"dropped\"} %" PRIu64 "\n",
      exporter->sent, exporter->dropped);
}

static void add_metrics(mq_buffer *out, mq_health *self, bool is_serving) {
  add_gauge(out, "serving", "Whether it holds its lease and claims tasks.", is_serving);
  add_gauge(out, "slots", "How many tasks it may run at once.", self->slots);
  add_gauge(out, "running_tasks", "Tasks that are running.", self->running);
  add_gauge(out, "prefetched_tasks", "Tasks that are claimed and have not started.", self->waiting);
  add_gauge(out, "unwritten_outcomes", "Outcomes that the database does not have yet.",
            self->unwritten);
  mq_buffer_add_text(out, "# HELP moonq_host_attempts_total Attempts that have ended, by how.\n"
                          "# TYPE moonq_host_attempts_total counter\n");
  for (int verdict = 0; verdict < MQ_UNSTARTED; verdict++) {
    uint64_t count =
        self->attempts[verdict] + (verdict == MQ_DONE ? self->attempts[MQ_COMMITTED] : 0);
    if (verdict != MQ_COMMITTED)
      mq_buffer_print(out, "moonq_host_attempts_total{outcome=\"%s\"} %" PRIu64 "\n",
                      mq_verdict_names[verdict], count);
  }
  if (self->exporter) add_spans(out, self->exporter);
}

static enum MHD_Result answer(void *health, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state) {
  (void)method, (void)version, (void)upload, (void)upload_size, (void)state;
  mq_health *self = health;
  bool is_serving = mq_now() < self->serves_until;
  unsigned status = MHD_HTTP_OK;
  mq_buffer body = {0};
  if (!strcmp(path, "/metrics")) {
    add_metrics(&body, self, is_serving);
  } else if (!strcmp(path, "/healthz")) {
    status = is_serving ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
    mq_buffer_add_text(&body, is_serving ? "ok\n" : "starting, stopping, or without a lease\n");
  } else {
    status = MHD_HTTP_NOT_FOUND;
    mq_buffer_add_text(&body, "try /healthz or /metrics\n");
  }
  struct MHD_Response *response =
      MHD_create_response_from_buffer(body.length, body.data, MHD_RESPMEM_MUST_COPY);
  mq_buffer_free(&body);
  if (!response) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  enum MHD_Result result = MHD_queue_response(connection, status, response);
  MHD_destroy_response(response);
  return result;
}

const char *mq_health_start(mq_health *self, const char *host, const char *port) {
  const char *problem = mq_web_listen(&self->socket, host, port);
  if (problem) return problem;
  self->daemon = MHD_start_daemon(
      MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, answer, self, MHD_OPTION_LISTEN_SOCKET,
      self->socket.descriptor, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
      MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
  if (self->daemon) return NULL;
  close(self->socket.descriptor);
  return "libmicrohttpd would not start";
}

void mq_health_stop(mq_health *self) {
  if (self->daemon) MHD_stop_daemon(self->daemon);
  self->daemon = NULL;
}
