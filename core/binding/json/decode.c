/* JSON text to Lua values, in three passes. A scan refuses the tokens that cjson is lax about, and
 * hides what it would lose inside tagged strings. cjson parses. A walk then mends its result. */
#include "binding/json/json.h"

#include <lauxlib.h>
#include <limits.h>
#include <string.h>

/* No valid UTF-8 holds this byte. A number's text follows it, or nothing for an empty array. */
#define TAG "\xFF"

/* Whole numbers up to this long are exact as doubles, so cjson may read them. */
enum { EXACT_DIGITS = 15, SLOTS_PER_TABLE = 6 };

/* The place on the stack, after the arguments, of whether to round what Lua can't hold. */
enum { ROUNDS = MQ_JSON_NAME + 1 };

/* The text is a Lua string, so reading the NUL at `end` is safe and ends every token. */
typedef struct {
  lua_State *L;
  const char *text;
  const char *end;
  const char *copied; /* how much of the text is in `tagged`; NULL until the first tag */
  luaL_Buffer *tagged;
  int depth;
  bool needs_mending;
} scanner;

static _Noreturn void refuse_at(const scanner *s, const char *at, const char *problem) {
  mq_json_refuse(s->L, NULL, "is not valid JSON: %s at byte %I", problem,
                 (lua_Integer)(at - s->text) + 1);
}

static const char *skip_space(const char *at) {
  while (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r') at++;
  return at;
}

/* Replaces the token from `start` to `stop` by a tagged string of its first `kept` bytes. */
static void tag(scanner *s, const char *start, const char *stop, size_t kept) {
  if (*skip_space(stop) == ':') return; /* a string here would pass for a key */
  if (!s->copied) {
    luaL_buffinit(s->L, s->tagged);
    s->copied = s->text;
  }
  luaL_addlstring(s->tagged, s->copied, (size_t)(start - s->copied));
  luaL_addstring(s->tagged, "\"" TAG);
  luaL_addlstring(s->tagged, start, kept);
  luaL_addchar(s->tagged, '"');
  s->copied = stop;
}

static const char *scan_string(const scanner *s, const char *start) {
  const char *at = start + 1;
  while (*(at = mq_json_skip_plain(at, s->end)) != '"') {
    if (at == s->end) refuse_at(s, start, "unfinished string");
    if ((unsigned char)*at >= 0x80) refuse_at(s, at, "invalid UTF-8");
    if (*at != '\\') refuse_at(s, at, "unescaped control character");
    at += at[1] == '"' || at[1] == '\\' ? 2 : 1;
  }
  return at + 1;
}

static bool is_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

static const char *scan_digits(const scanner *s, const char *at) {
  if (!is_digit(*at)) refuse_at(s, at, "expected a digit");
  while (is_digit(*at)) at++;
  return at;
}

/* Every float is tagged, not just the whole ones, because cjson's reading depends on the locale. */
static const char *scan_number(scanner *s, const char *start) {
  const char *digits = start + (*start == '-');
  const char *whole = scan_digits(s, digits);
  if (*digits == '0' && whole - digits > 1) refuse_at(s, digits, "leading zero");
  const char *at = whole;
  if (*at == '.') at = scan_digits(s, at + 1);
  if (*at == 'e' || *at == 'E') at = scan_digits(s, at + 1 + (at[1] == '+' || at[1] == '-'));
  if (at != whole || whole - digits > EXACT_DIGITS) tag(s, start, at, (size_t)(at - start));
  s->needs_mending = true;
  return at;
}

static const char *scan_opening(scanner *s, const char *at) {
  if (++s->depth > MQ_JSON_MAX_DEPTH)
    mq_json_refuse(s->L, NULL, "is nested more than %d deep at byte %I", MQ_JSON_MAX_DEPTH,
                   (lua_Integer)(at - s->text) + 1);
  const char *next = skip_space(at + 1);
  if (*at == '[') {
    s->needs_mending = true;
    if (*next == ']') tag(s, at, next + 1, 0);
  }
  return next;
}

static const char *scan_word(const scanner *s, const char *at) {
  const char *word = *at == 't' ? "true" : *at == 'f' ? "false" : "null";
  size_t length = strlen(word);
  if (strncmp(at, word, length) != 0) refuse_at(s, at, "unexpected character");
  return at + length;
}

static const char *scan_token(scanner *s, const char *at) {
  if (*at == '"') return scan_string(s, at);
  if (*at == ':' || *at == ',') return at + 1;
  if (*at == '-' || is_digit(*at)) return scan_number(s, at);
  if (*at == '{' || *at == '[') return scan_opening(s, at);
  if (*at != '}' && *at != ']') return scan_word(s, at);
  if (--s->depth < 0) refuse_at(s, at, "unexpected character");
  return at + 1;
}

/* Pushes the text that cjson should parse. */
static void scan(scanner *s) {
  for (const char *at = s->text; (at = skip_space(at)) < s->end;) at = scan_token(s, at);
  if (s->copied) {
    luaL_addlstring(s->tagged, s->copied, (size_t)(s->end - s->copied));
    luaL_pushresult(s->tagged);
  } else {
    lua_pushvalue(s->L, MQ_JSON_INPUT);
  }
}

/* Pushes the value of the text at `index`, or cjson's complaint. Other errors, such as a lack of
 * memory, pass through. */
static bool parse(lua_State *L, int index) {
  lua_pushvalue(L, MQ_JSON_CJSON_DECODE);
  lua_pushvalue(L, index);
  if (lua_pcall(L, 1, 1, 0) == LUA_OK) return true;
  if (!lua_isstring(L, -1) || !strstr(lua_tostring(L, -1), " at character ")) lua_error(L);
  return false;
}

/* Tags shift the positions, so the complaint comes from parsing the text as it was given. */
static _Noreturn void refuse_syntax(lua_State *L) {
  if (parse(L, MQ_JSON_INPUT)) lua_pop(L, 1);
  const char *complaint = luaL_gsub(L, lua_tostring(L, -1), " at character ", " at byte ");
  static const char *const plain_words[][2] = {
      {"Expected", "expected"}, {"T_END", "the end"},     {"T_OBJ_BEGIN", "'{'"},
      {"T_OBJ_END", "'}'"},     {"T_ARR_BEGIN", "'['"},   {"T_ARR_END", "']'"},
      {"T_STRING", "a string"}, {"T_NUMBER", "a number"}, {"T_BOOLEAN", "a boolean"},
      {"T_NULL", "null"},       {"T_COLON", "':'"},       {"T_COMMA", "','"}};
  for (size_t i = 0; i < sizeof plain_words / sizeof *plain_words; i++) {
    complaint = luaL_gsub(L, complaint, plain_words[i][0], plain_words[i][1]);
    lua_remove(L, -2);
  }
  mq_json_refuse(L, NULL, "is not valid JSON: %s", complaint);
}

static void mark_array(lua_State *L) {
  lua_pushvalue(L, MQ_JSON_ARRAY_MARK);
  lua_setmetatable(L, -2);
}

static void push_untagged(lua_State *L, const char *text, const mq_json_path *path) {
  if (*text == '\0') {
    lua_newtable(L);
    mark_array(L);
  } else if (!mq_json_push_number(L, text)) {
    if (!lua_toboolean(L, ROUNDS))
      mq_json_refuse(L, path, "is a number too large for Lua to hold exactly; send it as a string");
    mq_json_push_nearest(L, text);
  }
}

static void mend_table(lua_State *L, const mq_json_path *path);

/* Mends the value on top. If it must be replaced, pushes the replacement and returns true. */
static bool mend(lua_State *L, const mq_json_path *path) {
  int type = lua_type(L, -1);
  if (type == LUA_TNUMBER) {
    lua_pushinteger(L, (lua_Integer)lua_tonumber(L, -1));
    return true;
  }
  if (type == LUA_TTABLE) mend_table(L, path);
  if (type != LUA_TSTRING) return false;
  const char *text = lua_tostring(L, -1);
  if (*text != *TAG) return false;
  push_untagged(L, text + 1, path);
  return true;
}

static void mend_table(lua_State *L, const mq_json_path *path) {
  luaL_checkstack(L, SLOTS_PER_TABLE, NULL);
  int table = lua_gettop(L);
  mq_json_path step = {.parent = path};
  lua_Integer count = (lua_Integer)lua_rawlen(L, table);
  if (count > 0) {
    mark_array(L);
    for (step.index = 1; step.index <= count; step.index++, lua_pop(L, 1)) {
      lua_rawgeti(L, table, step.index);
      if (mend(L, &step)) lua_rawseti(L, table, step.index);
    }
    return;
  }
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    step.key = lua_tolstring(L, -2, &step.key_length);
    if (!mend(L, &step)) continue;
    lua_pushvalue(L, -3);
    lua_insert(L, -2);
    lua_rawset(L, table);
  }
}

static int decode(lua_State *L, bool rounds) {
  lua_settop(L, MQ_JSON_NAME);
  lua_pushboolean(L, rounds);
  if (lua_type(L, MQ_JSON_INPUT) != LUA_TSTRING)
    mq_json_refuse(L, NULL, "must be a string of JSON, not %s", luaL_typename(L, MQ_JSON_INPUT));
  luaL_Buffer tagged;
  size_t length = 0;
  const char *text = lua_tolstring(L, MQ_JSON_INPUT, &length);
  scanner s = {.L = L, .text = text, .end = text + length, .tagged = &tagged};
  scan(&s);
  if (lua_rawlen(L, -1) >= INT_MAX) mq_json_refuse(L, NULL, "is over the 2 GB that cjson can read");
  if (!parse(L, lua_gettop(L))) refuse_syntax(L);
  if (s.needs_mending) mend(L, NULL);
  return 1;
}

int mq_json_decode(lua_State *L) {
  return decode(L, false);
}

int mq_json_decode_rounded(lua_State *L) {
  return decode(L, true);
}
