/* The control block: the memory that a supervisor shares with one runner.
 *
 * Frames reach the runner through a socket. They come back through a ring here, so that reporting
 * a task costs no system call and yet survives a crash in the next one; a byte on the socket
 * wakes the supervisor. A handler can overwrite all of this, so the supervisor trusts none of it.
 */
#pragma once

#include "base/buffer.h"

#include <stdatomic.h>

enum { MQ_SOCKET_FD = 3, MQ_CONTROL_FD = 4, MQ_RING_SIZE = 256 << 10, MQ_TRACEBACK_SIZE = 3072 };

typedef struct {
  /* The next ticket that may start. The runner starts a task by moving it on by one; the supervisor
   * revokes every unstarted task by moving it past them all. */
  _Atomic uint64_t gate;

  /* Set by the supervisor. */
  _Atomic double lease_ends; /* the runner must be dead by then */
  _Atomic double lease_margin;
  _Atomic uint64_t to_interrupt;
  _Atomic int slots;        /* how many tasks a shared runner may run at once */
  _Atomic bool is_stopping; /* the host is shutting down */
  _Atomic uint64_t read;

  /* Set by the runner. */
  _Atomic uint64_t running; /* the ticket whose code has the processor, or 0 */
  _Atomic double running_since;
  _Atomic uint64_t resident;    /* the bytes of memory that no running task is to blame for */
  _Atomic double overdrawn_at;  /* see mq_heap */
  _Atomic double terminated_at; /* when it last got SIGTERM or SIGINT, which it ignores */
  _Atomic double stuck_since;   /* since when its programs all wait for a process; else 0 */
  _Atomic uint64_t written;
  char traceback[MQ_TRACEBACK_SIZE]; /* where it was when it ended */
  char ring[MQ_RING_SIZE];
} mq_control;

/* Returns NULL on failure, with errno set. The caller closes `*descriptor` and unmaps the control
 * block. */
mq_control *mq_control_create(int *descriptor);
mq_control *mq_control_map(int descriptor);
void mq_control_unmap(mq_control *self);

/* Writes as much as fits, and takes that off `bytes`. */
void mq_control_write(mq_control *self, mq_slice *bytes);

/* Appends all that has been written. Returns false if the ring is corrupt. */
bool mq_control_read(mq_control *self, mq_buffer *out);

/* The resident memory of a process in bytes, or 0 if it is gone. */
uint64_t mq_resident_bytes(int pid);
