#include "pg/parameters.h"

#include <assert.h>
#include <endian.h>

/* An array's header is its dimensions, a flag, its item type, its length and its lower bound. */
enum { ITEM_TYPE_AT = 8, LENGTH_AT = 12 };

static void write_integer(mq_buffer *buffer, int64_t value, size_t size) {
  uint64_t big_endian = htobe64((uint64_t)value);
  mq_buffer_add(buffer, (char *)&big_endian + sizeof big_endian - size, size);
}

mq_buffer *mq_add_parameter(mq_parameters *self) {
  assert(self->count < MQ_MOST_PARAMETERS);
  return &self->buffers[self->count++];
}

void mq_add_bytes(mq_parameters *self, mq_slice bytes) {
  mq_buffer_set(mq_add_parameter(self), bytes);
}

void mq_add_boolean(mq_parameters *self, bool value) {
  write_integer(mq_add_parameter(self), value, 1);
}

void mq_add_int4(mq_parameters *self, int32_t value) {
  write_integer(mq_add_parameter(self), value, 4);
}

void mq_add_int8(mq_parameters *self, int64_t value) {
  write_integer(mq_add_parameter(self), value, 8);
}

void mq_add_float8(mq_parameters *self, double value) {
  int64_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  mq_add_int8(self, bits);
}

void mq_jsonb_begin(mq_buffer *value) {
  write_integer(value, 1, 1);
}

void mq_array_begin(mq_buffer *array, mq_oid item_type) {
  uint32_t header[] = {htobe32(1), 0, htobe32(item_type), 0, htobe32(1)};
  mq_buffer_set(array, (mq_slice){(char *)header, sizeof header});
}

static uint32_t header_field(const mq_buffer *array, size_t at) {
  uint32_t field = 0;
  memcpy(&field, array->data + at, sizeof field);
  return be32toh(field);
}

static void begin_item(mq_buffer *array, int64_t size) {
  uint32_t length = htobe32(header_field(array, LENGTH_AT) + 1);
  memcpy(array->data + LENGTH_AT, &length, sizeof length);
  write_integer(array, size, 4);
}

void mq_array_add(mq_buffer *array, mq_slice item) {
  bool is_jsonb = item.data && header_field(array, ITEM_TYPE_AT) == MQ_JSONB;
  begin_item(array, item.data ? (int64_t)item.length + is_jsonb : -1);
  if (is_jsonb) mq_jsonb_begin(array);
  mq_buffer_add(array, item.data, item.length);
}

void mq_array_add_integer(mq_buffer *array, int64_t item) {
  size_t size = header_field(array, ITEM_TYPE_AT) == MQ_INT4 ? 4 : 8;
  begin_item(array, (int64_t)size);
  write_integer(array, item, size);
}

mq_statement mq_parameters_bind(mq_parameters *self, const char *sql) {
  for (int i = 0; i < self->count; i++) {
    self->values[i] = self->buffers[i].data;
    self->lengths[i] = (int)self->buffers[i].length;
    self->formats[i] = 1;
  }
  return (mq_statement){sql,          MQ_STATEMENT_BINARY, self->count,
                        self->values, self->lengths,       self->formats};
}

void mq_parameters_free(mq_parameters *self) {
  while (self->count > 0) mq_buffer_free(&self->buffers[--self->count]);
}
