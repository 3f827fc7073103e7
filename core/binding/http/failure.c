#include "binding/http/failure.h"
#include "binding/http/flow.h"

#include <string.h>

enum { TOO_LARGE = 100 }; /* CURLE_TOO_LARGE, which older headers lack */

void mq_push_refusal(lua_State *L, mq_reach reach, const char *address) {
  lua_pushfstring(L,
                  reach == MQ_REACH_PUBLIC
                      ? "%s is not a public address"
                      : "%s is a link-local or metadata address; public_only = false allows it",
                  address);
}

/* Each explain_* pushes a message, and returns the reason. */
static const char *explain_large_head(lua_State *L) {
  lua_pushfstring(L, "the response has over %d bytes of headers, over %d in one, or too many",
                  MQ_MAX_HEAD, CURL_MAX_HTTP_HEADER);
  return "too_large";
}

static const char *explain_stop(lua_State *L, const mq_transfer *transfer) {
  switch (transfer->stop) {
  case MQ_LARGE_HEAD:
    return explain_large_head(L);
  case MQ_LARGE_BODY:
    lua_pushfstring(L, "the response is over max_body, %I bytes",
                    (lua_Integer)mq_flow_body_limit(transfer));
    return "too_large";
  case MQ_CANNOT_WRITE:
    lua_pushfstring(L, "cannot write to_file: %s", strerror(transfer->file_error));
    return "file";
  case MQ_CANNOT_READ:
    lua_pushfstring(L, "cannot read body_file: %s", strerror(transfer->file_error));
    return "file";
  case MQ_FILE_SHRANK:
    lua_pushliteral(L, "body_file became shorter while it was being sent");
    return "file";
  default:
    lua_pushfstring(L, "timed out: nothing was sent or received for %I ms",
                    (lua_Integer)transfer->request.timeout_ms - 1);
    return "timeout";
  }
}

static const char *reason_for(CURLcode result) {
  switch (result) {
  case CURLE_OPERATION_TIMEDOUT:
    return "timeout";
  case CURLE_PEER_FAILED_VERIFICATION:
  case CURLE_SSL_CONNECT_ERROR:
    return "tls";
  case CURLE_URL_MALFORMAT:
  case CURLE_SSL_CACERT_BADFILE:
    return "invalid";
  default:
    return "connection";
  }
}

static const char *explain(lua_State *L, const mq_transfer *transfer) {
  if (transfer->stop != MQ_NOT_STOPPED) return explain_stop(L, transfer);
  if (*transfer->refused_address && !transfer->found_allowed_address) {
    mq_push_refusal(L, transfer->pool->reach, transfer->refused_address);
    return "private";
  }
  /* libcurl has limits of its own: on one header, on their number, and on what it holds for a
   * paused stream. Before version 8.6 it reports them as a lack of memory. */
  CURLcode result = transfer->member.result;
  bool is_over_limit = result == CURLE_OUT_OF_MEMORY || (int)result == TOO_LARGE;
  if (is_over_limit && transfer->head.length > 0 && transfer->received == 0)
    return explain_large_head(L);
  if (is_over_limit && transfer->destination == MQ_TO_STREAM) {
    lua_pushliteral(L, "a small part of the response decompresses to more than a stream holds");
    return "too_large";
  }
  lua_pushfstring(L, result == CURLE_PARTIAL_FILE ? "the response ended early: %s" : "%s",
                  *transfer->error ? transfer->error : curl_easy_strerror(result));
  return reason_for(result);
}

int mq_push_http_failure(lua_State *L, const mq_transfer *transfer) {
  lua_pushnil(L);
  lua_pushstring(L, explain(L, transfer));
  long status = mq_transfer_status(transfer);
  if (status < 200) return 3;
  lua_pushinteger(L, status);
  return 4;
}
