/* Why a request failed, as a code for programs and a sentence for people. */
#pragma once

#include <libpq-fe.h>
#include <stdbool.h>

typedef enum {
  MQ_ERROR_NONE,
  MQ_ERROR_INVALID,    /* nothing was sent, and trying again won't help */
  MQ_ERROR_CONNECTION, /* with this and the next, a statement may or may not have committed */
  MQ_ERROR_TIMEOUT,
  MQ_ERROR_SQL,
  MQ_ERROR_SCHEMA,
  MQ_ERROR_FENCED,
} mq_error_code;

typedef struct {
  mq_error_code code;
  char sqlstate[6]; /* empty unless the server answered */
  char message[1024];
  char detail[512]; /* the server's, if any. It may quote a whole row, and so is for no log */
} mq_error;

/* The message becomes one line. An argument may be the old message. */
__attribute__((format(printf, 3, 4))) void mq_error_set(mq_error *error, mq_error_code code,
                                                        const char *format, ...);

void mq_error_from_result(mq_error *error, const PGresult *result);

/* Blanks the value that a message about bad data quotes, which may be a part of a payload.
 * moonq._without_values does the same for the errors that SQL catches. */
void mq_error_hide_values(mq_error *error);

/* After a failover, a socket can stay open on a server that has become a standby. */
bool mq_error_is_read_only(const mq_error *error);

/* The request took too long, for the client or for the server's statement_timeout or
 * transaction_timeout. The last of those also ends the session. */
bool mq_error_is_timeout(const mq_error *error);

/* The server closed a session for its idle_session_timeout, which is no fault. */
bool mq_error_is_idle_timeout(const mq_error *error);
