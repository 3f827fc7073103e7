#include "host/supervisor/telemetry.h"
#include "trace/tracer.h"

#include <stdlib.h>

mq_exporter *mq_telemetry_exporter(const mq_settings *settings) {
  return settings->tracer ? &settings->tracer->exporter : NULL;
}

void mq_telemetry_start(const mq_settings *settings, mq_log *log) {
  unsetenv("OTEL_EXPORTER_OTLP_HEADERS");
  unsetenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS");
  if (settings->tracing_warnings)
    mq_log_say(log, MQ_WARN, "tracing", "%s", settings->tracing_warnings);
}

void mq_telemetry_advance(const mq_settings *settings, mq_log *log) {
  mq_exporter *exporter = mq_telemetry_exporter(settings);
  char report[MQ_REPORT_SIZE];
  if (exporter && mq_exporter_report(exporter, report))
    mq_log_say(log, MQ_WARN, "tracing", "%s", report);
}

void mq_telemetry_stop(const mq_settings *settings, mq_log *log) {
  mq_exporter *exporter = mq_telemetry_exporter(settings);
  if (exporter) mq_exporter_close(exporter);
  mq_telemetry_advance(settings, log);
}
