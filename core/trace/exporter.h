/* Sends finished spans to the collector, from a thread of its own. Adding a span never waits for
 * the collector: once a few megabytes are queued, further spans are counted and dropped. */
#pragma once

#include "base/buffer.h"
#include "trace/courier.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MQ_PROBLEM_SIZE = 128, MQ_REPORT_SIZE = 256 };

typedef struct {
  /* The caller sets these three, and keeps what they point to until it has closed the exporter. */
  mq_courier *courier;
  mq_slice resource; /* the JSON of an OTLP Resource */
  double delay;      /* the seconds that a span waits for others to go with it */

  _Atomic uint64_t sent;
  _Atomic uint64_t dropped;
  uint64_t reported; /* of those dropped */
  double report_at;
  bool is_open;
  pthread_t thread;

  /* The rest is under the lock. */
  pthread_mutex_t lock;
  pthread_cond_t has_changed;
  struct mq_parcel *first; /* the queue of requests, of which the last is still filling */
  struct mq_parcel *last;
  size_t bytes; /* in the queue, and in the request that is under way */
  bool is_flushing;
  bool is_stuck; /* a flush has run out of time, and no request has ended in success since */
  bool is_closing;
  char problem[MQ_PROBLEM_SIZE]; /* with the last try, or empty */
  char cause[MQ_PROBLEM_SIZE];   /* what that was when spans were last dropped */
} mq_exporter;

/* Returns 0 or an errno. */
int mq_exporter_open(mq_exporter *self);

/* Takes the JSON of an OTLP Span. Null counts as a span that was dropped. */
void mq_exporter_add(mq_exporter *self, mq_slice span);

/* Gives each queued request one more try, and waits up to two seconds for them all. */
void mq_exporter_flush(mq_exporter *self);

/* Flushes, and drops what is left. It may be called again, and so may mq_exporter_report. */
void mq_exporter_close(mq_exporter *self);

/* Says how many spans have been dropped since it last did, and why. Returns false if there are
 * none, or if the exporter is open and this has spoken within the last minute. */
bool mq_exporter_report(mq_exporter *self, char text[MQ_REPORT_SIZE]);
