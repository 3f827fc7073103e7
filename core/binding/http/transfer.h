/* One request and its response. It follows no redirect. */
#pragma once

#include "binding/http/pool.h"

#include <net/if.h>
#include <netinet/in.h>

enum { MQ_NO_FILE = -1 };

/* The body and the files are not copied, so they must outlive the transfer. */
typedef struct {
  const char *method;
  const char *url;
  const char *body;   /* or NULL */
  int body_file;      /* or MQ_NO_FILE */
  size_t body_length; /* of either */
  int to_file;        /* takes the body of a 2xx response; or MQ_NO_FILE */
  bool is_stream;
  const char *ca_file; /* or NULL */
  struct {
    const char *provider; /* or NULL */
    const char *key;
    const char *secret;
  } aws_sigv4;
  bool measures_silence; /* the caller does, by `active_at`, and `timeout_ms` doesn't apply */
  long timeout_ms;
  size_t max_body;     /* for a body that is kept in memory */
  size_t max_streamed; /* for one that goes to a stream or a file */
  bool keeps_coding;   /* leave the body as it was sent */
} mq_http_request;

typedef struct {
  char *bytes;
  size_t length;
  size_t capacity;
} mq_http_buffer;

typedef enum { MQ_TO_MEMORY, MQ_TO_STREAM, MQ_TO_FILE } mq_destination;

/* Why the transfer was stopped from this side. To libcurl, these all look alike. */
typedef enum {
  MQ_NOT_STOPPED,
  MQ_LARGE_HEAD,
  MQ_LARGE_BODY,
  MQ_CANNOT_WRITE, /* see `file_error` */
  MQ_CANNOT_READ,  /* see `file_error` */
  MQ_FILE_SHRANK,
  MQ_SILENT
} mq_stop;

/* Begins as all zeros, and must not move. It owns all that it points to but the pool. */
typedef struct {
  mq_pool_member member; /* first, so that a pointer to it is a pointer to the whole */
  mq_pool *pool;         /* NULL until it has started */
  mq_http_request request;
  struct curl_slist *header_lines;
  size_t sent; /* of `body_file` */

  mq_http_buffer head;
  bool has_head; /* all of the final response's */
  bool has_unknown_coding;
  mq_destination destination;
  mq_http_buffer body; /* of a stream, only what has not been taken */
  size_t received;
  bool is_paused;

  curl_off_t moved; /* bytes in both directions, as of `active_at` */
  double active_at;

  mq_stop stop;
  int file_error;
  bool found_allowed_address;
  char refused_address[INET6_ADDRSTRLEN + IF_NAMESIZE];
  char error[CURL_ERROR_SIZE];
} mq_transfer;

/* Returns false if memory ran out. */
bool mq_transfer_add_header(mq_transfer *transfer, const char *line);

CURLcode mq_transfer_start(mq_transfer *transfer, mq_pool *pool, const mq_http_request *request);

/* The latest status, or 0. */
static inline long mq_transfer_status(const mq_transfer *transfer) {
  long status = 0;
  curl_easy_getinfo(transfer->member.easy, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

/* Empties a stream's `body`, and lets more come. Some may come at once. */
void mq_transfer_take_body(mq_transfer *transfer);

/* Ends it as one that has been silent for too long. */
void mq_transfer_time_out(mq_transfer *transfer);

/* Safe at any stage, and more than once. */
void mq_transfer_close(mq_transfer *transfer);
