/* One round trip: statements, their parameters in PostgreSQL's binary format, and the function that
 * reads the reply. Building one does no I/O. Zeroed, it is empty; its owner frees it. */
#pragma once

#include "base/buffer.h"
#include "pg/binary.h"
#include "pg/connection.h"

enum { MQ_MOST_PARAMETERS = 16 }; /* of all its statements together */

typedef enum { MQ_INT8 = 20, MQ_INT4 = 23, MQ_TEXT = 25, MQ_UUID = 2950, MQ_JSONB = 3802 } mq_oid;

/* It is valid during the call that is given it. */
typedef struct {
  PGresult *const *results;
  const mq_error *error; /* NULL after a success */
} mq_reply;

typedef struct {
  void (*on_reply)(void *context, const mq_reply *reply); /* may be NULL */
  void *context;
} mq_callback;

typedef struct {
  bool *out_of_memory; /* as in mq_buffer. Once that is set, it must not be sent */
  mq_callback callback;
  bool uses_no_table; /* so any isolation level will do */
  int count;
  mq_statement statements[MQ_MOST_STATEMENTS - 2];
  int parameter_count;
  mq_buffer parameters[MQ_MOST_PARAMETERS];
} mq_request;

/* The parameters that are added next are this statement's. `sql` must last until it is sent. */
void mq_add_statement(mq_request *self, const char *sql);

/* Adds a parameter, which is null until something is written to the buffer that this returns. */
mq_buffer *mq_add_parameter(mq_request *self);

void mq_add_bytes(mq_request *self, mq_slice bytes);
void mq_add_boolean(mq_request *self, bool value);
void mq_add_int4(mq_request *self, int32_t value);
void mq_add_int8(mq_request *self, int64_t value);
void mq_add_float8(mq_request *self, double value);

/* Returns the buffer, for the JSON text to be added to. */
mq_buffer *mq_add_jsonb(mq_request *self);

/* Makes the buffer an empty array, and returns it. */
mq_buffer *mq_array_begin(mq_buffer *array, mq_oid item_type);
void mq_array_add(mq_buffer *array, mq_slice item);
void mq_array_add_integer(mq_buffer *array, int64_t item);

/* Sends up to MQ_MOST_STATEMENTS - 2 statements in a READ COMMITTED transaction, whatever the
 * session's default, unless one is open already. Returns the place of the first one's result. */
int mq_send_in_transaction(mq_connection *connection, const mq_statement *statements, int count,
                           double deadline);

/* Sends it in that way, unless it uses no table or is a CALL, which commits by itself. */
void mq_request_send(mq_request *self, mq_connection *connection, double deadline);

void mq_request_free(mq_request *self);

/* Gives the finished connection's reply to the callback, and then frees its results. */
void mq_callback_run(mq_callback callback, mq_connection *connection);

/* The first value of the column with this name, in whichever statement has it. */
mq_slice mq_reply_column(const mq_reply *self, const char *name);

static inline int64_t mq_reply_integer(const mq_reply *self, const char *name) {
  return mq_binary_integer(mq_reply_column(self, name));
}
