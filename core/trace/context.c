#include "trace/context.h"

enum { LONGEST_TRACESTATE = 512 };

_Static_assert(sizeof(mq_traceparent) == 55, "a traceparent has no padding");

void mq_hex_write(char *digits, int count, uint64_t number) {
  for (; count > 0; number >>= 4) digits[--count] = "0123456789abcdef"[number & 0xF];
}

uint64_t mq_hex_read(const char *digits, int count) {
  uint64_t number = 0;
  for (int i = 0; i < count; i++)
    number = number << 4 | (uint64_t)(digits[i] <= '9' ? digits[i] - '0' : digits[i] - 'a' + 10);
  return number;
}

/* Takes the rest of a JSON string and its closing quote. Escapes are left as they are. */
static mq_slice take_string(mq_slice *json) {
  size_t length = 0;
  while (length < json->length && json->data[length] != '"')
    length += json->data[length] == '\\' ? 2 : 1;
  mq_slice text = mq_slice_take(json, length);
  mq_slice_take(json, 1);
  return text;
}

static bool begins_with(mq_slice text, const char *start) {
  return text.length >= strlen(start) && !memcmp(text.data, start, strlen(start));
}

/* The member of the outermost object that has this name, if it is a string. */
static mq_slice string_member(mq_slice json, const char *name) {
  static const char separator[] = ": \"";
  for (int depth = 0; json.data && json.length;) {
    char byte = json.data[0];
    mq_slice_take(&json, 1);
    depth += (byte == '{') - (byte == '}');
    if (byte != '"') continue;
    mq_slice text = take_string(&json);
    bool is_the_name = depth == 1 && text.length == strlen(name) && begins_with(text, name);
    if (is_the_name && begins_with(json, separator)) {
      mq_slice_take(&json, strlen(separator));
      return take_string(&json);
    }
  }
  return (mq_slice){0};
}

static bool is_hex(const char *digits, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (!(digits[i] >= '0' && digits[i] <= '9') && !(digits[i] >= 'a' && digits[i] <= 'f'))
      return false;
  return true;
}

static bool is_id(const char *digits, size_t count) {
  return is_hex(digits, count) && memcmp(digits, "00000000000000000000000000000000", count) != 0;
}

/* A version after 00 may have more fields, and ff is no version. */
static bool has_valid_version(mq_slice text) {
  size_t known = sizeof(mq_traceparent);
  bool ends_well = text.length == known || (!begins_with(text, "00") && text.data[known] == '-');
  return is_hex(text.data, 2) && text.data[2] == '-' && !begins_with(text, "ff") && ends_well;
}

bool mq_traceparent_read(mq_slice meta, mq_traceparent *parent) {
  mq_slice text = string_member(meta, "traceparent");
  if (text.length < sizeof *parent || !has_valid_version(text)) return false;
  memcpy(parent, text.data, sizeof *parent);
  return is_id(parent->trace_id, MQ_TRACE_ID_SIZE) && parent->first_dash == '-' &&
         is_id(parent->span_id, MQ_SPAN_ID_SIZE) && parent->second_dash == '-' &&
         is_hex(parent->flags, sizeof parent->flags);
}

mq_slice mq_tracestate_read(mq_slice meta) {
  mq_slice state = string_member(meta, "tracestate");
  bool is_plain = state.length > 0 && state.length <= LONGEST_TRACESTATE &&
                  mq_traceparent_read(meta, &(mq_traceparent){0});
  for (size_t i = 0; is_plain && i < state.length; i++)
    is_plain = state.data[i] >= ' ' && state.data[i] <= '~' && state.data[i] != '\\';
  return is_plain ? state : (mq_slice){0};
}
