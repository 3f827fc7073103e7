/* The Lua module moonq.internal.curl. No callback from libcurl touches Lua. */
#include "base/clock.h"
#include "binding/http/failure.h"
#include "binding/http/unnamed.h"

#include <errno.h>
#include <lauxlib.h>
#include <string.h>

#define POOL "moonq.http.pool"
#define TRANSFER "moonq.http.transfer"

/* What a transfer's userdata keeps alive. */
enum { ITS_POOL = 1, ITS_REQUEST };

typedef struct {
  mq_transfer transfer; /* first, so that a pointer to it is a pointer to the whole */
  lua_Integer id;
} handle;

/* Reads the option `public_only`, for which nil is not false. */
static mq_reach reach_at(lua_State *L, int index) {
  if (lua_isnoneornil(L, index)) return MQ_REACH_NOT_LINK_LOCAL;
  return lua_toboolean(L, index) ? MQ_REACH_PUBLIC : MQ_REACH_ANY;
}

/* refusal(address, public_only) says why no connection may go there, or returns nothing. */
static int refusal(lua_State *L) {
  const char *address = luaL_checkstring(L, 1);
  mq_reach reach = reach_at(L, 2);
  if (mq_address_is_allowed(reach, address)) return 0;
  mq_push_refusal(L, reach, address);
  return 1;
}

static int push_text(lua_State *L) {
  lua_pushstring(L, lua_touserdata(L, 1));
  return 1;
}

/* Pushes libcurl's text, or nil, and frees it even if Lua has no memory for the copy. */
static int push_and_free(lua_State *L, char *text) {
  lua_pushcfunction(L, push_text);
  lua_pushlightuserdata(L, text);
  int status = lua_pcall(L, 1, 1, 0);
  curl_free(text);
  return status == LUA_OK ? 1 : lua_error(L);
}

/* Pushes a part of `base`, or of `target` as seen from there; or nil if either is malformed. */
static int push_url_part(lua_State *L, const char *base, const char *target, CURLUPart part) {
  unsigned flags = target && strchr(target, ' ') ? CURLU_URLENCODE | CURLU_ALLOW_SPACE
                                                 : CURLU_NON_SUPPORT_SCHEME;
  char *text = NULL;
  CURLU *url = curl_url();
  if (url && !curl_url_set(url, CURLUPART_URL, base, 0) &&
      !(target && curl_url_set(url, CURLUPART_URL, target, flags)))
    curl_url_get(url, part, &text, 0);
  curl_url_cleanup(url);
  return push_and_free(L, text);
}

/* host_of(url) returns the host, with an address in its usual spelling and no brackets. */
static int host_of(lua_State *L) {
  push_url_part(L, luaL_checkstring(L, 1), NULL, CURLUPART_HOST);
  size_t length = 0;
  const char *host = lua_tolstring(L, -1, &length);
  if (host && *host == '[') lua_pushlstring(L, host + 1, length - 2);
  return 1;
}

/* resolve(url, location) returns the absolute URL that a redirect leads to. */
static int resolve(lua_State *L) {
  return push_url_part(L, luaL_checkstring(L, 1), luaL_checkstring(L, 2), CURLUPART_URL);
}

/* read_date(text) returns the seconds since 1970, or nothing. */
static int read_date(lua_State *L) {
  time_t time = curl_getdate(luaL_checkstring(L, 1), NULL);
  lua_pushinteger(L, time);
  return time != -1;
}

/* pool(public_only) returns a pool, and the descriptor that is readable when it can advance. */
static int pool_new(lua_State *L) {
  mq_reach reach = reach_at(L, 1);
  mq_pool *pool = lua_newuserdatauv(L, sizeof *pool, 0);
  *pool = (mq_pool){.events = -1, .timer = -1};
  luaL_setmetatable(L, POOL);
  if (!mq_pool_open(pool, reach)) return luaL_error(L, "cannot set up HTTP: %s", strerror(errno));
  lua_pushinteger(L, pool->events);
  return 2;
}

static int pool_close(lua_State *L) {
  mq_pool_close(luaL_checkudata(L, 1, POOL));
  return 0;
}

static int pool_advance(lua_State *L) {
  mq_pool_advance(luaL_checkudata(L, 1, POOL));
  return 0;
}

/* pool:next_with_news() returns the id of a transfer that has ended, or of a stream that has more
 * to give; or nothing. */
static int pool_next_with_news(lua_State *L) {
  const handle *found = (handle *)mq_pool_next_with_news(luaL_checkudata(L, 1, POOL));
  if (!found) return 0;
  lua_pushinteger(L, found->id);
  return 1;
}

/* The text lasts as long as the table holds it. */
static const char *text_field(lua_State *L, int table, const char *name, size_t *length) {
  bool is_text = lua_getfield(L, table, name) == LUA_TSTRING;
  const char *text = is_text ? lua_tolstring(L, -1, length) : NULL;
  lua_pop(L, 1);
  return text;
}

static lua_Number number_field(lua_State *L, int table, const char *name) {
  lua_getfield(L, table, name);
  lua_Number number = luaL_checknumber(L, -1);
  lua_pop(L, 1);
  return number;
}

static bool flag_field(lua_State *L, int table, const char *name) {
  lua_getfield(L, table, name);
  bool flag = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return flag;
}

static int file_field(lua_State *L, int table, const char *name) {
  lua_getfield(L, table, name);
  const luaL_Stream *stream = luaL_testudata(L, -1, LUA_FILEHANDLE);
  lua_pop(L, 1);
  return stream && stream->closef ? fileno(stream->f) : MQ_NO_FILE;
}

static mq_http_request read_request(lua_State *L, int table) {
  mq_http_request request = {.method = text_field(L, table, "method", NULL),
                             .url = text_field(L, table, "url", NULL),
                             .body_file = file_field(L, table, "input"),
                             .to_file = file_field(L, table, "output"),
                             .is_stream = flag_field(L, table, "is_stream"),
                             .ca_file = text_field(L, table, "ca_file", NULL),
                             .measures_silence = flag_field(L, table, "measures_silence"),
                             .timeout_ms = (long)(number_field(L, table, "timeout") * 1000) + 1,
                             .max_body = (size_t)number_field(L, table, "max_body"),
                             .max_streamed = (size_t)number_field(L, table, "max_streamed"),
                             .keeps_coding = flag_field(L, table, "keeps_coding")};
  luaL_argcheck(L, request.method && request.url, table, "needs a method and a url");
  request.body = text_field(L, table, "body", &request.body_length);
  if (request.body_file != MQ_NO_FILE)
    request.body_length = (size_t)number_field(L, table, "input_length");
  if (lua_getfield(L, table, "aws_sigv4") == LUA_TTABLE) {
    request.aws_sigv4.provider = text_field(L, -1, "provider", NULL);
    request.aws_sigv4.key = text_field(L, -1, "key", NULL);
    request.aws_sigv4.secret = text_field(L, -1, "secret", NULL);
  }
  lua_pop(L, 1);
  return request;
}

/* pool:start(id, request, header_lines) returns a transfer. Don't change the request meanwhile. */
static int pool_start(lua_State *L) {
  mq_pool *pool = luaL_checkudata(L, 1, POOL);
  lua_Integer id = luaL_checkinteger(L, 2);
  mq_http_request request = read_request(L, 3);
  luaL_checktype(L, 4, LUA_TTABLE);
  handle *started = lua_newuserdatauv(L, sizeof *started, ITS_REQUEST);
  *started = (handle){.id = id};
  luaL_setmetatable(L, TRANSFER);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, ITS_POOL);
  lua_pushvalue(L, 3);
  lua_setiuservalue(L, -2, ITS_REQUEST);
  for (lua_Integer i = 1; lua_rawgeti(L, 4, i) != LUA_TNIL; i++, lua_pop(L, 1))
    if (!mq_transfer_add_header(&started->transfer, luaL_checkstring(L, -1)))
      return luaL_error(L, "not enough memory");
  lua_pop(L, 1);
  CURLcode result = mq_transfer_start(&started->transfer, pool, &request);
  return result ? luaL_error(L, "cannot start a request: %s", curl_easy_strerror(result)) : 1;
}

static mq_transfer *check_transfer(lua_State *L) {
  mq_transfer *transfer = luaL_checkudata(L, 1, TRANSFER);
  luaL_argcheck(L, transfer->pool, 1, "the transfer is closed");
  return transfer;
}

static bool is_streaming(const mq_transfer *transfer) {
  return transfer->destination == MQ_TO_STREAM;
}

/* transfer:has_result() is true once it has ended, or is a stream that has its head. */
static int transfer_has_result(lua_State *L) {
  const mq_transfer *transfer = check_transfer(L);
  lua_pushboolean(L, transfer->member.has_ended || is_streaming(transfer));
  return 1;
}

/* transfer:result() returns the status, the head, the body so far, and whether libcurl doesn't know
 * the body's coding. The body is nil if libcurl dropped it for that. A failure returns nil, a
 * message, a reason and the status if one came; but a stream that has its head fails in `read`. */
static int transfer_result(lua_State *L) {
  const mq_transfer *transfer = check_transfer(L);
  CURLcode result = is_streaming(transfer) ? CURLE_OK : transfer->member.result;
  bool lacks_body = result == CURLE_BAD_CONTENT_ENCODING && transfer->has_unknown_coding;
  if (result && !lacks_body) return mq_push_http_failure(L, transfer);
  lua_pushinteger(L, mq_transfer_status(transfer));
  lua_pushlstring(L, transfer->head.bytes, transfer->head.length);
  if (lacks_body)
    lua_pushnil(L);
  else
    lua_pushlstring(L, transfer->body.bytes, transfer->body.length);
  lua_pushboolean(L, transfer->has_unknown_coding);
  return 4;
}

static int transfer_can_read(lua_State *L) {
  const mq_transfer *transfer = check_transfer(L);
  lua_pushboolean(L, transfer->member.has_ended || transfer->body.length > 0);
  return 1;
}

/* Once it can, transfer:read() returns the next bytes of a stream. After the last it returns
 * nothing, or a failure as `result` does. */
static int transfer_read(lua_State *L) {
  mq_transfer *transfer = check_transfer(L);
  if (transfer->body.length == 0)
    return transfer->member.result ? mq_push_http_failure(L, transfer) : 0;
  lua_pushlstring(L, transfer->body.bytes, transfer->body.length);
  mq_transfer_take_body(transfer);
  return 1;
}

/* transfer:silence() returns the seconds since it last sent or received anything. */
static int transfer_silence(lua_State *L) {
  lua_pushnumber(L, mq_now() - check_transfer(L)->active_at);
  return 1;
}

static int transfer_time_out(lua_State *L) {
  mq_transfer_time_out(check_transfer(L));
  return 0;
}

static int transfer_close(lua_State *L) {
  mq_transfer_close(luaL_checkudata(L, 1, TRANSFER));
  return 0;
}

static void define_class(lua_State *L, const char *name, const luaL_Reg *methods) {
  luaL_newmetatable(L, name);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
}

__attribute__((visibility("default"))) int luaopen_moonq_internal_curl(lua_State *L) {
  static const luaL_Reg functions[] = {{"refusal", refusal},
                                       {"host_of", host_of},
                                       {"resolve", resolve},
                                       {"read_date", read_date},
                                       {"create_unnamed", mq_create_unnamed},
                                       {"give_name", mq_give_name},
                                       {"pool", pool_new},
                                       {NULL, NULL}};
  static const luaL_Reg pool[] = {{"start", pool_start},
                                  {"advance", pool_advance},
                                  {"next_with_news", pool_next_with_news},
                                  {"__gc", pool_close},
                                  {NULL, NULL}};
  static const luaL_Reg transfer[] = {{"has_result", transfer_has_result},
                                      {"result", transfer_result},
                                      {"can_read", transfer_can_read},
                                      {"read", transfer_read},
                                      {"silence", transfer_silence},
                                      {"time_out", transfer_time_out},
                                      {"close", transfer_close},
                                      {"__close", transfer_close},
                                      {"__gc", transfer_close},
                                      {NULL, NULL}};
  CURLcode result = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (result) return luaL_error(L, "cannot start libcurl: %s", curl_easy_strerror(result));
  define_class(L, POOL, pool);
  define_class(L, TRANSFER, transfer);
  luaL_newlib(L, functions);
  lua_pushboolean(L, curl_version_info(CURLVERSION_NOW)->features & CURL_VERSION_IDN);
  lua_setfield(L, -2, "has_idn");
  return 1;
}
