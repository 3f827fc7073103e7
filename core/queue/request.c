#include "queue/request.h"

#include <string.h>

const mq_request mq_requests[MQ_REQUEST_COUNT] = {
#define REQUEST(name, flags, sql) {#name, (flags), (sql)},
#include "queue/requests.def"
#undef REQUEST
};

int mq_request_send(mq_connection *connection, const mq_statement *statements, int count,
                    double deadline) {
  if (PQtransactionStatus(connection->pg) != PQTRANS_IDLE) {
    mq_connection_send(connection, statements, count, deadline);
    return 0;
  }
  mq_statement all[MQ_MOST_STATEMENTS] = {{.sql = "begin isolation level read committed"}};
  memcpy(all + 1, statements, (size_t)count * sizeof *statements);
  all[count + 1].sql = "commit";
  mq_connection_send(connection, all, count + 2, deadline);
  return 1;
}

void mq_request_explain(mq_error *error) {
  if (error->code != MQ_ERROR_SQL) return;
  mq_error cause = *error;
  if (!strcmp(cause.sqlstate, "MQ001")) {
    error->code = MQ_ERROR_FENCED;
  } else if (strstr("3F000 42P01 42883", cause.sqlstate) && strstr(cause.message, "moonq")) {
    mq_error_set(error, MQ_ERROR_SCHEMA,
                 "the database's moonq schema is missing or too old: run `moonq migrate` (%s)",
                 cause.message);
  } else if (!strcmp(cause.sqlstate, "42501")) {
    mq_error_set(error, MQ_ERROR_SQL,
                 "%s: the schema's owner gives a role its job, as in moonq.grant(role, 'worker')",
                 cause.message);
  }
  memcpy(error->sqlstate, cause.sqlstate, sizeof cause.sqlstate);
}
