/* The schema as C knows it: its text and its errors. */
#pragma once

#include "pg/error.h"

/* One statement that brings any database up to MQ_SCHEMA_VERSION. */
extern const char mq_schema_sql[];

/* Turns the failure of a request into what it means for the queue. */
void mq_schema_explain(mq_error *error);

/* What the server's error is about. moonq._error_kind defines these, and a spec holds the two
 * equal. C needs its own copy, because it judges errors that have ended their transaction. */
typedef enum { MQ_TRANSIENT, MQ_BROKEN, MQ_REFUSAL } mq_error_kind;

mq_error_kind mq_error_kind_of(const char *sqlstate);

/* Whether a constraint or a trigger has refused one of the statement's rows. */
static inline bool mq_is_refusal(const mq_error *error) {
  return error->code == MQ_ERROR_SQL && mq_error_kind_of(error->sqlstate) == MQ_REFUSAL;
}

/* Whether the same statement would fail again, until somebody mends its cause. */
static inline bool mq_is_lasting(const mq_error *error) {
  return error->code == MQ_ERROR_SQL && mq_error_kind_of(error->sqlstate) != MQ_TRANSIENT;
}
