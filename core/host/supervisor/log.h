/* One line on stderr for each event, as text or JSON. A thread does the writing, so that a reader
 * who stalls can't hold up the lease; lines beyond a few megabytes are then counted and dropped.
 *
 *   mq_log_begin(log, MQ_INFO, "done");  mq_log_text(log, "type", type);  mq_log_end(log, message);
 */
#pragma once

#include "queue/task.h"

#include <pthread.h>
#include <time.h>

typedef enum { MQ_INFO, MQ_WARN, MQ_ALERT } mq_level;

enum { MQ_REMEMBERED = 128 };

typedef struct {
  bool is_json;
  mq_buffer lines; /* not yet handed to the thread */
  time_t second;
  char second_text[24];
  size_t dropped;
  struct {
    uint64_t hash;
    double met_at;
  } problems[MQ_REMEMBERED];
  double relay_at; /* until when the runners' stderr has used up its share of the time */
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t has_work;
  mq_buffer queued; /* this and the next are under the lock */
  bool closing;
} mq_log;

/* Returns false if there is no thread to be had. */
bool mq_log_open(mq_log *self, bool is_json);

void mq_log_begin(mq_log *self, mq_level level, const char *event);
void mq_log_text(mq_log *self, const char *name, mq_slice text);
void mq_log_integer(mq_log *self, const char *name, uint64_t number);
void mq_log_seconds(mq_log *self, const char *name, double seconds);
void mq_log_end(mq_log *self, mq_slice message);

/* Adds the id of the trace that a task or a batch ran in, if there is one. */
void mq_log_trace(mq_log *self, const mq_task *task);

/* Begins an event about a task. */
void mq_log_task(mq_log *self, mq_level level, const char *event, const mq_task *task);

/* The whole event of a task whose outcome has been written. */
void mq_log_outcome(mq_log *self, const mq_task *task);

/* An event with a message and no fields. */
__attribute__((format(printf, 4, 5))) void mq_log_say(mq_log *self, mq_level level,
                                                      const char *event, const char *format, ...);

/* Notes a problem that may last. Returns false if one that differs only in its numbers has come up
 * within the last hour. */
bool mq_log_is_news(mq_log *self, mq_slice problem);

/* A warning about such a problem, if it is news. */
__attribute__((format(printf, 3, 4))) void mq_log_once(mq_log *self, const char *event,
                                                       const char *format, ...);

void mq_log_flush(mq_log *self);

/* Writes what is left, and ends the process with `exit_code` if stderr won't take it. */
void mq_log_close(mq_log *self, int exit_code);
