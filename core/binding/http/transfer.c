#include "binding/http/transfer.h"
#include "binding/http/address.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEAD = 256 * 1024, UPLOAD_BUFFER = 16 * 1024 };

/* Keeps the first failure in the function's `result`. */
#define SET(option, value) (result = result ? result : curl_easy_setopt(easy, option, value))

static size_t append(char *bytes, size_t size, size_t count, void *data) {
  mq_http_buffer *buffer = data;
  size_t length = size * count;
  buffer->overflowed = length > buffer->limit - buffer->length;
  if (buffer->overflowed || length == 0) return 0;
  if (length > buffer->capacity - buffer->length) {
    size_t capacity = 2 * (buffer->length + length);
    if (capacity > buffer->limit) capacity = buffer->limit;
    char *grown = realloc(buffer->bytes, capacity);
    if (!grown) return 0;
    buffer->bytes = grown;
    buffer->capacity = capacity;
  }
  memcpy(buffer->bytes + buffer->length, bytes, length);
  buffer->length += length;
  return length;
}

/* A status line begins the head anew: what came before it was a 1xx reply, or a proxy's. */
static size_t append_head_line(char *line, size_t size, size_t count, void *data) {
  mq_http_buffer *head = data;
  if (size * count >= 5 && memcmp(line, "HTTP/", 5) == 0) head->length = 0;
  return append(line, size, count, head);
}

static bool may_connect(mq_transfer *transfer, const struct curl_sockaddr *peer) {
  if (!transfer->pool->public_only) return true;
  char address[sizeof transfer->refused_address] = "an unknown address";
  getnameinfo(&peer->addr, peer->addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST);
  bool is_public = mq_address_is_public(address);
  if (is_public)
    transfer->found_public_address = true;
  else
    memcpy(transfer->refused_address, address, sizeof address);
  return is_public;
}

/* Sees the very address that libcurl will connect to, so no spelling or DNS answer can hide it. */
static curl_socket_t open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *peer) {
  (void)purpose;
  if (!may_connect(data, peer)) return CURL_SOCKET_BAD;
  return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

static CURLcode set_connection(mq_transfer *transfer, const mq_pool *pool) {
  CURL *easy = transfer->easy;
  CURLcode result = CURLE_OK;
  SET(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  SET(CURLOPT_OPENSOCKETDATA, transfer);
  SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
  SET(CURLOPT_NOSIGNAL, 1L);
  SET(CURLOPT_TCP_KEEPALIVE, 1L);
  /* A proxy would connect on our behalf, to an address that we never see. */
  if (pool->public_only) SET(CURLOPT_PROXY, "");
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  SET(CURLOPT_PROTOCOLS_STR, "http,https");
  SET(CURLOPT_QUICK_EXIT, 1L); /* or ending a transfer would wait for its DNS lookup */
#else
  SET(CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
  return result;
}

/* With a directory of authorities beside the file, libcurl would read the whole file again for
 * each connection. */
static CURLcode set_authorities(CURL *easy, const char *ca_file) {
  if (ca_file || curl_version_info(CURLVERSION_NOW)->cainfo)
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
  return ca_file ? curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file) : CURLE_OK;
}

static CURLcode set_request(mq_transfer *transfer, const mq_http_request *request) {
  CURL *easy = transfer->easy;
  CURLcode result = set_authorities(easy, request->ca_file);
  SET(CURLOPT_URL, request->url);
  SET(CURLOPT_HTTPHEADER, transfer->header_lines);
  SET(CURLOPT_TIMEOUT_MS, request->timeout_ms);
  if (request->body) {
    SET(CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_length);
    SET(CURLOPT_POSTFIELDS, request->body);
    SET(CURLOPT_UPLOAD_BUFFERSIZE, (long)UPLOAD_BUFFER);
  }
  if (strcmp(request->method, "HEAD") == 0) SET(CURLOPT_NOBODY, 1L);
  SET(CURLOPT_CUSTOMREQUEST, request->method);
  return result;
}

static CURLcode set_response(mq_transfer *transfer, size_t max_body) {
  CURL *easy = transfer->easy;
  CURLcode result = CURLE_OK;
  transfer->head.limit = MAX_HEAD;
  transfer->body.limit = max_body;
  SET(CURLOPT_PRIVATE, transfer);
  SET(CURLOPT_ERRORBUFFER, transfer->error);
  SET(CURLOPT_ACCEPT_ENCODING, "");
  SET(CURLOPT_HEADERFUNCTION, append_head_line);
  SET(CURLOPT_HEADERDATA, &transfer->head);
  SET(CURLOPT_WRITEFUNCTION, append);
  SET(CURLOPT_WRITEDATA, &transfer->body);
  return result;
}

bool mq_transfer_add_header(mq_transfer *transfer, const char *line) {
  struct curl_slist *lines = curl_slist_append(transfer->header_lines, line);
  if (lines) transfer->header_lines = lines;
  return lines != NULL;
}

CURLcode mq_transfer_start(mq_transfer *transfer, mq_pool *pool, const mq_http_request *request) {
  transfer->easy = curl_easy_init();
  if (!transfer->easy) return CURLE_FAILED_INIT;
  CURLcode result = set_connection(transfer, pool);
  if (!result) result = set_request(transfer, request);
  if (!result) result = set_response(transfer, request->max_body);
  if (result) return result;
  if (!mq_pool_add(pool, transfer->easy)) return CURLE_FAILED_INIT;
  transfer->pool = pool;
  return CURLE_OK;
}

const char *mq_transfer_reason(const mq_transfer *transfer, CURLcode result) {
  if (transfer->head.overflowed || transfer->body.overflowed) return "too_large";
  if (*transfer->refused_address && !transfer->found_public_address) return "private";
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

void mq_transfer_close(mq_transfer *transfer) {
  if (transfer->pool) mq_pool_remove(transfer->pool, transfer->easy);
  curl_easy_cleanup(transfer->easy);
  curl_slist_free_all(transfer->header_lines);
  free(transfer->head.bytes);
  free(transfer->body.bytes);
  *transfer = (mq_transfer){0};
}
