/* The queue's requests, and how they are sent. The list is in requests.def. */
#ifndef MOONQ_QUEUE_REQUEST_H
#define MOONQ_QUEUE_REQUEST_H

#include "pg/connection.h"

enum {
  MQ_COMMITS = 1, /* a procedure with transactions of its own: it can't run inside another */
  MQ_BINARY = 2,  /* it always answers in binary */
};

typedef enum {
#define REQUEST(name, flags, sql) MQ_REQUEST_##name,
#include "queue/requests.def"
#undef REQUEST
  MQ_REQUEST_COUNT
} mq_request_id;

typedef struct {
  const char *name;
  int flags;
  const char *sql;
} mq_request;

extern const mq_request mq_requests[MQ_REQUEST_COUNT];

/* One statement that brings any database up to MQ_SCHEMA_VERSION. */
extern const char mq_schema_sql[];

/* Sends statements in a READ COMMITTED transaction of their own, whatever the session's default,
 * unless one is open already. There may be MQ_MOST_STATEMENTS - 2 of them. Returns the place of the
 * first one's result. */
int mq_request_send(mq_connection *connection, const mq_statement *statements, int count,
                    double deadline);

/* Turns the failure of a request into what it means for the queue. */
void mq_request_explain(mq_error *error);

#endif
