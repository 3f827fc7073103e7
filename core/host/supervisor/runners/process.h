/* A runner's process and its streams. Its callbacks only note what has happened. */
#pragma once

#include "base/clock.h"
#include "host/channel/control.h"
#include "host/channel/frame.h"
#include "host/supervisor/log.h"

#include <uv.h>

typedef struct {
  mq_log *log;
  uv_process_t handle;
  uv_pipe_t socket;
  uv_pipe_t errors;
  int open_handles;
  mq_control *control;
  mq_buffer inbox;
  mq_buffer outbox;
  mq_buffer error_line; /* not yet logged */
  mq_buffer error_tail;
  bool is_resting;  /* its stderr isn't being read */
  char wakes[256];  /* what is read from the socket, which means nothing else */
  bool has_news;    /* it has written frames; for the reader to clear */
  mq_buffer ending; /* how it exited, as the end of a sentence; null until it has */
} mq_process;

/* Returns NULL on failure, which it logs. The process kills itself when its lease ends. */
mq_process *mq_process_start(uv_loop_t *loop, mq_log *log, int permits, double lease_ends,
                             double lease_margin);

/* Reads its stderr again, once that is due. */
void mq_process_advance(mq_process *self, mq_alarm *alarm);

/* Queues a frame. mq_process_flush sends them. */
void mq_process_send(mq_process *self, const mq_frame *frame);
void mq_process_flush(mq_process *self);

/* However it exits, the rest of its session and its programs are then killed. */
void mq_process_signal(mq_process *self, int signal_number);

/* Frees it, once it has exited. */
void mq_process_close(mq_process *self);
