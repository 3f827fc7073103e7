/* How the command line starts a supervisor. Durations are seconds. */
#pragma once

#include "base/slice.h"

typedef struct {
  int64_t id; /* random; its claims' tokens count up from it */
  const char *name;
  const char *database;
  const char *listen_database;
  const char *directory;
  const char *home;        /* the working directory as the shell named it, links and all; or NULL */
  const char *health_host; /* NULL without --health */
  const char *health_port;
  mq_slice queues; /* a binary array, or null for all */
  int concurrency;
  int connections; /* the cap on those of handlers, or 0 */
  double lease;
  double grace;
  double poll;
  bool drain;
  bool logs_json;
  struct mq_tracer *tracer;     /* NULL if tracing is off */
  const char *tracing_warnings; /* about its variables, or NULL */
} mq_settings;

/* Runs until it is stopped, and returns the exit code. The settings stay the caller's. */
int mq_supervise(const mq_settings *settings);
