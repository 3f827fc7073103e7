/* Numbers to and from JSON text, exactly, whatever the C locale. */
#include "binding/json/json.h"

#include <errno.h>
#include <float.h>
#include <lauxlib.h>
#include <locale.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Floats from 1e-6 up to 1e21 are written in full. That covers every float that an integer could
 * equal: jsonb would turn 1e18 into an integer, but it keeps the ".0" of the long form. */
enum { LEAST_IN_FULL = -6, MOST_IN_FULL = 21 };

/* The number `digits` times ten to the `exponent`. */
typedef struct {
  int64_t digits;
  int exponent;
} decimal;

size_t mq_json_write_integer(char *out, lua_Integer value) {
  char text[MQ_JSON_NUMBER_SIZE];
  size_t start = sizeof text;
  lua_Unsigned rest = value < 0 ? 0 - (lua_Unsigned)value : (lua_Unsigned)value;
  do {
    text[--start] = (char)('0' + rest % 10);
    rest /= 10;
  } while (rest);
  if (value < 0) text[--start] = '-';
  memcpy(out, text + start, sizeof text - start);
  return sizeof text - start;
}

/* Finds prices and their like without printf. Both sides of the division are exact, so it rounds
 * as reading the decimal would. */
static bool find_short_decimal(double value, decimal *found) {
  double scale = 1;
  for (int places = 0; places <= -LEAST_IN_FULL && value * scale < 1e15; places++) {
    *found = (decimal){llround(value * scale), -places};
    if ((double)found->digits / scale == value) return true;
    scale *= 10;
  }
  return false;
}

/* Rounds to `precision` digits, and tells whether they read back as `value`. */
static bool round_trips(double value, int precision, decimal *found) {
  char text[MQ_JSON_NUMBER_SIZE];
  (void)snprintf(text, sizeof text, "%.*e", precision - 1, value);
  const char *at = text;
  for (found->digits = 0; *at != 'e'; at++)
    if (*at >= '0' && *at <= '9') found->digits = found->digits * 10 + (*at - '0');
  found->exponent = (int)strtol(at + 1, NULL, 10) - (precision - 1);
  return precision == DBL_DECIMAL_DIG || strtod(text, NULL) == value;
}

static decimal shortest_decimal(double value) {
  decimal found;
  if (find_short_decimal(value, &found)) return found;
  int precision = value < DBL_MIN ? 1 : DBL_DIG;
  while (!round_trips(value, precision, &found)) precision++;
  for (; found.digits % 10 == 0; found.digits /= 10) found.exponent++;
  return found;
}

/* Writes the digits at the places from `first` to before `last`, with zeros where there are none.
 */
static char *write_places(char *out, const char *digits, int count, int first, int last) {
  for (int place = first; place < last; place++)
    *out++ = (char)(place >= 0 && place < count ? digits[place] : '0');
  return out;
}

size_t mq_json_write_float(char *out, double value) {
  decimal number = shortest_decimal(fabs(value));
  char digits[MQ_JSON_NUMBER_SIZE];
  int count = (int)mq_json_write_integer(digits, number.digits);
  int magnitude = count + number.exponent;
  bool in_full = magnitude > LEAST_IN_FULL && magnitude <= MOST_IN_FULL;
  int point = in_full ? magnitude : 1;
  char *at = out;
  if (signbit(value)) *at++ = '-';
  at = write_places(at, digits, count, point > 0 ? 0 : point - 1, point);
  if (in_full || count > 1) {
    *at++ = '.';
    at = write_places(at, digits, count, point, count > point ? count : point + 1);
  }
  if (!in_full) {
    *at++ = 'e';
    at += mq_json_write_integer(at, magnitude - 1);
  }
  return (size_t)(at - out);
}

static double read_float(lua_State *L, const char *text) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) return luaL_error(L, "cannot load the C locale: %s", strerror(errno));
  double value = strtod_l(text, NULL, plain);
  freelocale(plain);
  return value;
}

/* Whether printing `value` gives back the whole number `digits`, its trailing zeros aside. */
static bool keeps_digits(double value, const char *digits) {
  size_t count = strlen(digits);
  while (digits[count - 1] == '0') count--;
  char text[DBL_MAX_10_EXP + MQ_JSON_NUMBER_SIZE];
  (void)snprintf(text, sizeof text, "%.*e", (int)count - 1, value);
  for (const char *at = text; *at != 'e'; at++)
    if (*at >= '0' && *at <= '9' && *at != *digits++) return false;
  return true;
}

bool mq_json_push_number(lua_State *L, const char *text) {
  bool is_whole = !strpbrk(text, ".eE");
  if (is_whole) {
    errno = 0;
    long long integer = strtoll(text, NULL, 10);
    if (errno == 0) {
      lua_pushinteger(L, integer);
      return true;
    }
  }
  double value = read_float(L, text);
  if (isinf(value) || (is_whole && !keeps_digits(value, text + (*text == '-')))) return false;
  lua_pushnumber(L, value);
  return true;
}

void mq_json_push_nearest(lua_State *L, const char *text) {
  lua_pushnumber(L, fmax(fmin(read_float(L, text), DBL_MAX), -DBL_MAX));
}
