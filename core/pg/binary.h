/* Reads PostgreSQL's binary format. Nothing is copied: a slice points into its source. */
#pragma once

#include "base/slice.h"

#include <endian.h>

enum { MQ_UUID_SIZE = 16, MQ_UUID_TEXT_SIZE = 37 };

/* A big-endian number of up to 8 bytes, or a boolean. Null is 0. */
static inline int64_t mq_binary_integer(mq_slice bytes) {
  uint32_t word = 0;
  if (bytes.length == sizeof word) {
    memcpy(&word, bytes.data, sizeof word);
    return (int32_t)be32toh(word);
  }
  uint64_t value = bytes.length && (bytes.data[0] & 0x80) ? UINT64_MAX : 0;
  for (size_t i = 0; i < bytes.length; i++) value = value << 8 | (unsigned char)bytes.data[i];
  return (int64_t)value;
}

static inline double mq_binary_float(mq_slice bytes, double if_null) {
  int64_t bits = mq_binary_integer(bytes);
  if (bytes.data) memcpy(&if_null, &bits, sizeof bits);
  return if_null;
}

/* Takes an item of a record or an array: its length, and then its bytes. */
static inline mq_slice mq_binary_item(mq_slice *rest) {
  int64_t length = mq_binary_integer(mq_slice_take(rest, 4));
  return length < 0 ? (mq_slice){NULL, 0} : mq_slice_take(rest, (size_t)length);
}

/* Takes a field of a record: its type, which the caller knows, and then an item. */
static inline mq_slice mq_binary_field(mq_slice *rest) {
  mq_slice_take(rest, 4);
  return mq_binary_item(rest);
}

/* The items of a one-dimensional array. */
static inline mq_slice mq_binary_array(mq_slice array) {
  mq_slice_take(&array, 20);
  return array;
}

static inline char *mq_uuid_text(char text[MQ_UUID_TEXT_SIZE], const char *uuid) {
  char *at = text;
  for (int i = 0; i < MQ_UUID_SIZE; i++) {
    if (i == 4 || i == 6 || i == 8 || i == 10) *at++ = '-';
    *at++ = "0123456789abcdef"[(unsigned char)uuid[i] >> 4];
    *at++ = "0123456789abcdef"[uuid[i] & 0xF];
  }
  *at = '\0';
  return text;
}
