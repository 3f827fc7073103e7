/* The supervisor's share of tracing, apart from the spans: see runners/tracing.h for those. */
#pragma once

#include "host/supervisor/log.h"
#include "host/supervisor/settings.h"
#include "trace/exporter.h"

/* NULL if tracing is off. */
mq_exporter *mq_telemetry_exporter(const mq_settings *settings);

/* Logs any warnings, and keeps the collector's headers from every process that starts later. */
void mq_telemetry_start(const mq_settings *settings, mq_log *log);

/* Logs the spans that have been dropped, at most once a minute. */
void mq_telemetry_advance(const mq_settings *settings, mq_log *log);

/* Sends the last spans, for a bounded time, and logs those that it could not. */
void mq_telemetry_stop(const mq_settings *settings, mq_log *log);
