#include "pg/request.h"

#include <assert.h>

/* An array's header is its dimensions, a flag, its item type, its length and its lower bound. */
enum { ITEM_TYPE_AT = 8, LENGTH_AT = 12, JSONB_VERSION = 1 };

static void write_integer(mq_buffer *buffer, int64_t value, size_t size) {
  uint64_t big_endian = htobe64((uint64_t)value);
  mq_buffer_add(buffer, (char *)&big_endian + sizeof big_endian - size, size);
}

void mq_add_statement(mq_request *self, const char *sql) {
  assert(self->count < MQ_MOST_STATEMENTS - 2);
  self->statements[self->count++] = (mq_statement){.sql = sql, .kind = MQ_STATEMENT_BINARY};
}

mq_buffer *mq_add_parameter(mq_request *self) {
  assert(self->count > 0 && self->parameter_count < MQ_MOST_PARAMETERS);
  self->statements[self->count - 1].count++;
  self->parameters[self->parameter_count].out_of_memory = self->out_of_memory;
  return &self->parameters[self->parameter_count++];
}

void mq_add_bytes(mq_request *self, mq_slice bytes) {
  mq_buffer_set(mq_add_parameter(self), bytes);
}

void mq_add_boolean(mq_request *self, bool value) {
  write_integer(mq_add_parameter(self), value, 1);
}

void mq_add_int4(mq_request *self, int32_t value) {
  write_integer(mq_add_parameter(self), value, 4);
}

void mq_add_int8(mq_request *self, int64_t value) {
  write_integer(mq_add_parameter(self), value, 8);
}

void mq_add_float8(mq_request *self, double value) {
  int64_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  mq_add_int8(self, bits);
}

mq_buffer *mq_add_jsonb(mq_request *self) {
  mq_buffer *json = mq_add_parameter(self);
  write_integer(json, JSONB_VERSION, 1);
  return json;
}

mq_buffer *mq_array_begin(mq_buffer *array, mq_oid item_type) {
  uint32_t header[] = {htobe32(1), 0, htobe32(item_type), 0, htobe32(1)};
  mq_buffer_set(array, (mq_slice){(char *)header, sizeof header});
  return array;
}

static int64_t header_field(const mq_buffer *array, size_t at) {
  return array->length > LENGTH_AT + 4 ? mq_binary_integer((mq_slice){array->data + at, 4}) : 0;
}

static void begin_item(mq_buffer *array, int64_t size) {
  uint32_t length = htobe32((uint32_t)header_field(array, LENGTH_AT) + 1);
  if (array->length > LENGTH_AT + 4) memcpy(array->data + LENGTH_AT, &length, sizeof length);
  write_integer(array, size, 4);
}

void mq_array_add(mq_buffer *array, mq_slice item) {
  bool is_jsonb = item.data && header_field(array, ITEM_TYPE_AT) == MQ_JSONB;
  begin_item(array, item.data ? (int64_t)item.length + is_jsonb : -1);
  if (is_jsonb) write_integer(array, JSONB_VERSION, 1);
  mq_buffer_add(array, item.data, item.length);
}

void mq_array_add_integer(mq_buffer *array, int64_t item) {
  size_t size = header_field(array, ITEM_TYPE_AT) == MQ_INT4 ? 4 : 8;
  begin_item(array, (int64_t)size);
  write_integer(array, item, size);
}

int mq_send_in_transaction(mq_connection *connection, const mq_statement *statements, int count,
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

void mq_request_send(mq_request *self, mq_connection *connection, double deadline) {
  const char *values[MQ_MOST_PARAMETERS];
  int lengths[MQ_MOST_PARAMETERS];
  int formats[MQ_MOST_PARAMETERS];
  for (int i = 0; i < self->parameter_count; i++) {
    values[i] = self->parameters[i].data;
    lengths[i] = (int)self->parameters[i].length;
    formats[i] = 1;
  }
  mq_statement statements[MQ_MOST_STATEMENTS];
  for (int i = 0, first = 0; i < self->count; first += statements[i++].count) {
    statements[i] = self->statements[i];
    statements[i].values = values + first;
    statements[i].lengths = lengths + first;
    statements[i].formats = formats + first;
  }
  if (self->uses_no_table || !strncmp(self->statements[0].sql, "call ", 5))
    mq_connection_send(connection, statements, self->count, deadline);
  else
    mq_send_in_transaction(connection, statements, self->count, deadline);
}

void mq_request_free(mq_request *self) {
  while (self->parameter_count > 0) mq_buffer_free(&self->parameters[--self->parameter_count]);
}

void mq_callback_run(mq_callback callback, mq_connection *connection) {
  mq_reply reply = {connection->results, connection->error.code ? &connection->error : NULL};
  if (callback.on_reply) callback.on_reply(callback.context, &reply);
  mq_connection_clear(connection);
}

mq_slice mq_reply_column(const mq_reply *self, const char *name) {
  for (int i = 0; i < MQ_MOST_STATEMENTS; i++) {
    const PGresult *result = self->results[i];
    int column = PQfnumber(result, name);
    if (column >= 0 && PQntuples(result) > 0 && !PQgetisnull(result, 0, column))
      return (mq_slice){PQgetvalue(result, 0, column), (size_t)PQgetlength(result, 0, column)};
  }
  return (mq_slice){NULL, 0};
}
