/* The Lua module moonq.internal.courier: an mq_courier that posts with libcurl, over one connection
 * that it keeps. Lua only makes and frees it. In between, the exporter's thread has it. */
#include "trace/courier.h"

#include <curl/curl.h>
#include <lauxlib.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { LONGEST_RESPONSE = 1024, POLL_MILLISECONDS = 1000 };

typedef struct {
  mq_courier courier;
  CURLM *multi; /* since another thread can wake one, but not an easy handle */
  CURL *easy;
  struct curl_slist *headers;
  _Atomic bool is_dismissed;
  char response[LONGEST_RESPONSE + 1]; /* its start */
  size_t response_length;
} poster;

static size_t keep_response(char *bytes, size_t size, size_t count, void *data) {
  poster *self = data;
  size_t room = LONGEST_RESPONSE - self->response_length;
  size_t kept = size * count < room ? size * count : room;
  memcpy(self->response + self->response_length, bytes, kept);
  self->response_length += kept;
  return size * count;
}

/* Reads N from {"partialSuccess": {"rejectedSpans": "N"}}, where the quotes around N may lack. */
static long rejected_spans(poster *self) {
  static const char name[] = "\"rejectedSpans\"";
  self->response[self->response_length] = '\0';
  const char *member = strstr(self->response, name);
  if (!member) return 0;
  const char *value = member + strlen(name);
  long count = strtol(value + strspn(value, ": \t\r\n\""), NULL, 10);
  return count > 0 ? count : 0;
}

static CURLcode perform(poster *self) {
  while (!self->is_dismissed) {
    int count = 0;
    if (curl_multi_perform(self->multi, &count) != CURLM_OK) return CURLE_FAILED_INIT;
    const CURLMsg *ending = curl_multi_info_read(self->multi, &count);
    if (ending) return ending->data.result;
    curl_multi_poll(self->multi, NULL, 0, POLL_MILLISECONDS, NULL);
  }
  return CURLE_OPERATION_TIMEDOUT;
}

static mq_receipt post(mq_courier *courier, mq_slice body) {
  poster *self = (poster *)courier;
  self->response_length = 0;
  curl_easy_setopt(self->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.length);
  curl_easy_setopt(self->easy, CURLOPT_POSTFIELDS, body.data);
  bool is_added = curl_multi_add_handle(self->multi, self->easy) == CURLM_OK;
  CURLcode result = is_added ? perform(self) : CURLE_FAILED_INIT;
  mq_receipt receipt = {.problem = curl_easy_strerror(result)};
  if (result == CURLE_OK) {
    curl_off_t retry_after = 0;
    curl_easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &receipt.status);
    curl_easy_getinfo(self->easy, CURLINFO_RETRY_AFTER, &retry_after);
    receipt.retry_after = (double)retry_after;
    receipt.rejected = rejected_spans(self);
  }
  curl_multi_remove_handle(self->multi, self->easy);
  return receipt;
}

static void dismiss(mq_courier *courier) {
  poster *self = (poster *)courier;
  self->is_dismissed = true;
  curl_multi_wakeup(self->multi);
}

/* No runner or program may inherit the connection. */
static curl_socket_t open_socket(void *unused, curlsocktype purpose, struct curl_sockaddr *peer) {
  (void)unused, (void)purpose;
  return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

static void set_text(lua_State *L, const poster *self, CURLoption option, const char *field) {
  bool is_given = lua_getfield(L, 1, field) == LUA_TSTRING;
  CURLcode result = is_given ? curl_easy_setopt(self->easy, option, lua_tostring(L, -1)) : CURLE_OK;
  if (result) luaL_error(L, "libcurl refuses the %s: %s", field, curl_easy_strerror(result));
  lua_pop(L, 1);
}

static void set_headers(lua_State *L, poster *self) {
  lua_getfield(L, 1, "header_lines");
  for (int i = 1; lua_geti(L, -1, i) == LUA_TSTRING; i++, lua_pop(L, 1)) {
    struct curl_slist *longer = curl_slist_append(self->headers, lua_tostring(L, -1));
    if (!longer) luaL_error(L, "not enough memory");
    self->headers = longer;
  }
  lua_pop(L, 2);
  curl_easy_setopt(self->easy, CURLOPT_HTTPHEADER, self->headers);
}

/* Takes a moonq.Collector. */
static int courier_new(lua_State *L) {
  lua_getfield(L, 1, "timeout_ms");
  long timeout_ms = (long)luaL_checkinteger(L, -1);
  poster *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self =
      (poster){.courier = {post, dismiss}, .multi = curl_multi_init(), .easy = curl_easy_init()};
  luaL_setmetatable(L, MQ_COURIER_CLASS);
  if (!self->multi || !self->easy) return luaL_error(L, "cannot start libcurl");
  set_text(L, self, CURLOPT_URL, "url");
  set_text(L, self, CURLOPT_CAINFO, "ca_file");
  set_text(L, self, CURLOPT_SSLCERT, "certificate_file");
  set_text(L, self, CURLOPT_SSLKEY, "key_file");
  set_headers(L, self);
  curl_easy_setopt(self->easy, CURLOPT_TIMEOUT_MS, timeout_ms);
  curl_easy_setopt(self->easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(self->easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
  curl_easy_setopt(self->easy, CURLOPT_WRITEFUNCTION, keep_response);
  curl_easy_setopt(self->easy, CURLOPT_WRITEDATA, self);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  curl_easy_setopt(self->easy, CURLOPT_QUICK_EXIT, 1L); /* or it would wait for a DNS lookup */
#endif
  return 1;
}

static int courier_close(lua_State *L) {
  poster *self = luaL_checkudata(L, 1, MQ_COURIER_CLASS);
  curl_easy_cleanup(self->easy);
  curl_multi_cleanup(self->multi);
  curl_slist_free_all(self->headers);
  return 0;
}

__attribute__((visibility("default"))) int luaopen_moonq_internal_courier(lua_State *L) {
  CURLcode result = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (result) return luaL_error(L, "cannot start libcurl: %s", curl_easy_strerror(result));
  luaL_newmetatable(L, MQ_COURIER_CLASS);
  lua_pushcfunction(L, courier_close);
  lua_setfield(L, -2, "__gc");
  lua_pushcfunction(L, courier_new);
  return 1;
}
