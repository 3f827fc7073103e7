#include "pg/cancel.h"
#include "base/clock.h"
#include "base/thread.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static const double LONGEST_EXIT = 1;

/* The cancels that are on their way, and whose they are: a forked child has none of the threads. */
static atomic_int unfinished;
static atomic_int owner;

/* PQcancel never encrypts, so a proxy that takes only TLS drops its request. libpq 17 added these,
 * which encrypt as the connection does. They are weak, and so null under an older libpq: the one
 * that a program runs with is often newer than the one that it was built with. */
struct pg_cancel_conn;
/* NOLINTBEGIN(readability-redundant-declaration) */
__attribute__((weak)) struct pg_cancel_conn *PQcancelCreate(PGconn *conn);
__attribute__((weak)) int PQcancelBlocking(struct pg_cancel_conn *cancelConn);
__attribute__((weak)) void PQcancelFinish(struct pg_cancel_conn *cancelConn);
/* NOLINTEND(readability-redundant-declaration) */

typedef struct {
  struct pg_cancel_conn *connection; /* it has either this or the next */
  PGcancel *key;
  int socket; /* kept open, because PgBouncer ignores a cancel for a client that has left */
} cancellation;

static void release(cancellation *self) {
  if (self->connection) PQcancelFinish(self->connection);
  PQfreeCancel(self->key);
  if (self->socket >= 0) close(self->socket);
  free(self);
  unfinished--;
}

/* An exit would cut a cancel short. Its statement would go on, and PgBouncer 1.18 would crash. */
static void await_cancels(void) {
  double deadline = mq_now() + LONGEST_EXIT;
  while (owner == getpid() && unfinished > 0 && mq_now() < deadline) usleep(1000);
}

/* A cancel blocks while it connects to the server, hence the thread. */
static void *cancel_in_background(void *argument) {
  cancellation *self = argument;
  char unused[256];
  if (self->connection)
    PQcancelBlocking(self->connection);
  else
    PQcancel(self->key, unused, sizeof unused);
  release(self);
  return NULL;
}

void mq_cancel_start(PGconn *pg) {
  cancellation *self = malloc(sizeof *self);
  if (!self) return;
  if (atomic_exchange(&owner, getpid()) != getpid()) {
    unfinished = 0;
    (void)atexit(await_cancels); /* runs before OpenSSL's clean-up, which was registered earlier */
  }
  unfinished++;
  *self = (cancellation){.socket = fcntl(PQsocket(pg), F_DUPFD_CLOEXEC, 0)};
  if (PQcancelCreate)
    self->connection = PQcancelCreate(pg);
  else
    self->key = PQgetCancel(pg);
  if ((!self->connection && !self->key) || mq_start_thread(NULL, cancel_in_background, self) != 0)
    release(self);
}
