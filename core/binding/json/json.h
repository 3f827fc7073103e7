/* What the parts of the JSON codec share. lua-cjson parses and escapes; they make values exact. */
#pragma once

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

enum { MQ_JSON_MAX_DEPTH = 200, MQ_JSON_MAX_MEGABYTES = 16, MQ_JSON_NUMBER_SIZE = 40 };

/* The arguments of each of the codec's functions, and then their upvalues. */
enum { MQ_JSON_INPUT = 1, MQ_JSON_NAME };
#define MQ_JSON_CJSON_ENCODE lua_upvalueindex(1)
#define MQ_JSON_CJSON_DECODE lua_upvalueindex(2)
#define MQ_JSON_REFUSAL lua_upvalueindex(3)
#define MQ_JSON_ARRAY_MARK lua_upvalueindex(4)

/* The way from the root to a value, linked through the C stack. The root's own path is NULL. */
typedef struct mq_json_path {
  const struct mq_json_path *parent;
  const void *table; /* the one that holds the value */
  const char *key;   /* NULL in an array */
  lua_Integer index;
  size_t key_length;
} mq_json_path;

/* Raises an error about the value at `path`. The format is lua_pushfstring's. */
_Noreturn void mq_json_refuse(lua_State *L, const mq_json_path *path, const char *format, ...);

/* Skips the characters that stand for themselves in a JSON string. Stops at `end`, a quote, a
 * backslash, a control character or invalid UTF-8. */
const char *mq_json_skip_plain(const char *at, const char *end);

/* These write at most MQ_JSON_NUMBER_SIZE bytes, and return how many. The float must be finite. */
size_t mq_json_write_integer(char *out, lua_Integer value);
size_t mq_json_write_float(char *out, double value);

/* Pushes the number that the well-formed `text` spells, or returns false if Lua can't hold it. */
bool mq_json_push_number(lua_State *L, const char *text);

/* Pushes the finite float that is nearest to it. */
void mq_json_push_nearest(lua_State *L, const char *text);

int mq_json_encode(lua_State *L);
int mq_json_compact(lua_State *L);
int mq_json_pretty(lua_State *L);
int mq_json_decode(lua_State *L);

/* As mq_json_decode, but a number that Lua can't hold is rounded, and not refused. */
int mq_json_decode_rounded(lua_State *L);

/* json_value_end(text, first) returns the place of the last byte of the value that starts at
 * `first`, or nothing if it may go on past the text. */
int mq_json_value_end(lua_State *L);
