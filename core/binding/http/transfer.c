#include "binding/http/transfer.h"
#include "base/clock.h"
#include "binding/http/flow.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

enum { UPLOAD_BUFFER = 16 * 1024, FILE_BUFFER = 64 * 1024 };

/* libcurl decompresses all that it has read, even for a stream that has paused. gzip can make a
 * thousand bytes of one, so a stream reads little at a time. */
enum { STREAM_BUFFER = 4 * 1024 };

/* Keeps the first failure in the function's `result`. */
#define SET(option, value) (result = result ? result : curl_easy_setopt(easy, option, value))

static bool may_connect(mq_transfer *transfer, const struct curl_sockaddr *peer) {
  char address[sizeof transfer->refused_address] = "an unknown address";
  getnameinfo(&peer->addr, peer->addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST);
  bool is_allowed = mq_address_is_allowed(transfer->pool->reach, address);
  if (is_allowed)
    transfer->found_allowed_address = true;
  else
    memcpy(transfer->refused_address, address, sizeof address);
  return is_allowed;
}

/* Sees the very address that libcurl will connect to, so no spelling or DNS answer can hide it. */
static curl_socket_t open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *peer) {
  (void)purpose;
  if (!may_connect(data, peer)) return CURL_SOCKET_BAD;
  return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

static CURLcode set_connection(mq_transfer *transfer, const mq_pool *pool) {
  CURL *easy = transfer->member.easy;
  CURLcode result = CURLE_OK;
  SET(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  SET(CURLOPT_OPENSOCKETDATA, transfer);
  SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
  SET(CURLOPT_NOSIGNAL, 1L);
  SET(CURLOPT_TCP_KEEPALIVE, 1L);
  /* A proxy would connect on our behalf, to an address that we never see. */
  if (pool->reach == MQ_REACH_PUBLIC) SET(CURLOPT_PROXY, "");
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

static CURLcode set_body(mq_transfer *transfer, const mq_http_request *request) {
  CURL *easy = transfer->member.easy;
  CURLcode result = CURLE_OK;
  if (request->body) {
    SET(CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_length);
    SET(CURLOPT_POSTFIELDS, request->body);
    SET(CURLOPT_UPLOAD_BUFFERSIZE, (long)UPLOAD_BUFFER);
  } else if (request->body_file != MQ_NO_FILE) {
    SET(CURLOPT_UPLOAD, 1L);
    SET(CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_length);
    SET(CURLOPT_READFUNCTION, mq_flow_send_file);
    SET(CURLOPT_READDATA, transfer);
    SET(CURLOPT_SEEKFUNCTION, mq_flow_seek_file);
    SET(CURLOPT_SEEKDATA, transfer);
    SET(CURLOPT_UPLOAD_BUFFERSIZE, (long)FILE_BUFFER);
  }
  return result;
}

static CURLcode set_signing(CURL *easy, const mq_http_request *request) {
  if (!request->aws_sigv4.provider) return CURLE_OK;
#if CURL_AT_LEAST_VERSION(7, 75, 0)
  CURLcode result = CURLE_OK;
  SET(CURLOPT_AWS_SIGV4, request->aws_sigv4.provider);
  SET(CURLOPT_USERNAME, request->aws_sigv4.key);
  SET(CURLOPT_PASSWORD, request->aws_sigv4.secret);
  return result;
#else
  (void)easy;
  return CURLE_NOT_BUILT_IN;
#endif
}

static CURLcode set_request(mq_transfer *transfer, const mq_http_request *request) {
  CURL *easy = transfer->member.easy;
  CURLcode result = set_authorities(easy, request->ca_file);
  SET(CURLOPT_URL, request->url);
  SET(CURLOPT_HTTPHEADER, transfer->header_lines);
  if (request->measures_silence) {
    SET(CURLOPT_XFERINFOFUNCTION, mq_flow_note_progress);
    SET(CURLOPT_XFERINFODATA, transfer);
    SET(CURLOPT_NOPROGRESS, 0L);
  } else {
    SET(CURLOPT_TIMEOUT_MS, request->timeout_ms);
  }
  if (strcmp(request->method, "HEAD") == 0) SET(CURLOPT_NOBODY, 1L);
  SET(CURLOPT_CUSTOMREQUEST, request->method);
  return result;
}

static CURLcode set_response(mq_transfer *transfer, const mq_http_request *request) {
  CURL *easy = transfer->member.easy;
  CURLcode result = CURLE_OK;
  SET(CURLOPT_ERRORBUFFER, transfer->error);
  /* "" offers every coding that libcurl has. The others can expand far more than gzip can. */
  SET(CURLOPT_ACCEPT_ENCODING, request->is_stream ? "gzip" : "");
  if (request->keeps_coding) SET(CURLOPT_HTTP_CONTENT_DECODING, 0L);
  if (request->is_stream) SET(CURLOPT_BUFFERSIZE, (long)STREAM_BUFFER);
  if (request->to_file != MQ_NO_FILE) SET(CURLOPT_BUFFERSIZE, (long)FILE_BUFFER);
  SET(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L); /* a proxy's reply is not the response's head */
  SET(CURLOPT_HEADERFUNCTION, mq_flow_receive_head);
  SET(CURLOPT_HEADERDATA, transfer);
  SET(CURLOPT_WRITEFUNCTION, mq_flow_receive_body);
  SET(CURLOPT_WRITEDATA, transfer);
  return result;
}

bool mq_transfer_add_header(mq_transfer *transfer, const char *line) {
  struct curl_slist *lines = curl_slist_append(transfer->header_lines, line);
  if (lines) transfer->header_lines = lines;
  return lines != NULL;
}

CURLcode mq_transfer_start(mq_transfer *transfer, mq_pool *pool, const mq_http_request *request) {
  transfer->request = *request;
  transfer->active_at = mq_now();
  transfer->member.easy = curl_easy_init();
  if (!transfer->member.easy) return CURLE_FAILED_INIT;
  CURLcode result = set_connection(transfer, pool);
  if (!result) result = set_request(transfer, request);
  if (!result) result = set_body(transfer, request);
  if (!result) result = set_signing(transfer->member.easy, request);
  if (!result) result = set_response(transfer, request);
  if (result) return result;
  if (!mq_pool_add(pool, &transfer->member)) return CURLE_FAILED_INIT;
  transfer->pool = pool;
  return CURLE_OK;
}

void mq_transfer_take_body(mq_transfer *transfer) {
  transfer->body.length = 0;
  if (!transfer->is_paused || transfer->member.has_ended) return;
  transfer->is_paused = false;
  CURLcode result = curl_easy_pause(transfer->member.easy, CURLPAUSE_CONT);
  if (result) mq_pool_end(transfer->pool, &transfer->member, result);
}

void mq_transfer_time_out(mq_transfer *transfer) {
  transfer->stop = MQ_SILENT;
  mq_pool_end(transfer->pool, &transfer->member, CURLE_OPERATION_TIMEDOUT);
}

void mq_transfer_close(mq_transfer *transfer) {
  if (transfer->pool) mq_pool_remove(transfer->pool, &transfer->member);
  curl_easy_cleanup(transfer->member.easy);
  curl_slist_free_all(transfer->header_lines);
  free(transfer->head.bytes);
  free(transfer->body.bytes);
  *transfer = (mq_transfer){0};
}
