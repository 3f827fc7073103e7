#include "binding/http/flow.h"
#include "base/clock.h"
#include "base/libc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A stream pauses once its reader is this far behind, and TCP then holds the server back. */
enum { MOST_UNREAD = 16 * 1024 };

/* A file starts on its way to the disk in parts of this size, so that little is left to wait for
 * at its end. */
enum { WRITE_BEHIND = 8 << 20 };

static bool stop(mq_transfer *transfer, mq_stop why) {
  transfer->stop = why;
  transfer->file_error = errno;
  return false;
}

/* The bytes must fit within `limit`. Returns false if memory ran out. */
static bool append(mq_http_buffer *buffer, const char *bytes, size_t length, size_t limit) {
  if (length == 0) return true;
  if (length > buffer->capacity - buffer->length) {
    size_t capacity = 2 * (buffer->length + length);
    if (capacity > limit) capacity = limit;
    char *grown = realloc(buffer->bytes, capacity);
    if (!grown) return false;
    buffer->bytes = grown;
    buffer->capacity = capacity;
  }
  memcpy(buffer->bytes + buffer->length, bytes, length);
  buffer->length += length;
  return true;
}

static bool can_decode(const char *name, size_t length) {
  static const struct {
    const char *name;
    int feature;
  } codings[] = {{"identity", ~0},
                 {"none", ~0},
                 {"gzip", CURL_VERSION_LIBZ},
                 {"x-gzip", CURL_VERSION_LIBZ},
                 {"deflate", CURL_VERSION_LIBZ},
                 {"br", CURL_VERSION_BROTLI},
                 {"zstd", CURL_VERSION_ZSTD}};
  for (size_t i = 0; i < sizeof codings / sizeof *codings; i++)
    if (strlen(codings[i].name) == length && !strncasecmp(codings[i].name, name, length))
      return curl_version_info(CURLVERSION_NOW)->features & codings[i].feature;
  return false;
}

/* The line ends in a line feed, at which every scan here stops. */
static bool names_unknown_coding(const char *line, size_t length) {
  static const char name[] = "content-encoding:";
  if (length < sizeof name || line[length - 1] != '\n') return false;
  if (strncasecmp(line, name, sizeof name - 1) != 0) return false;
  for (const char *at = line + sizeof name - 1; *(at += strspn(at, ", \t\r")) != '\n' && *at;) {
    size_t coding = strcspn(at, ", \t\r\n");
    if (!can_decode(at, coding)) return true;
    at += coding;
  }
  return false;
}

static void end_head(mq_transfer *transfer) {
  long status = mq_transfer_status(transfer);
  if (status < 200) return;
  transfer->has_head = true;
  if (transfer->request.is_stream) {
    transfer->destination = MQ_TO_STREAM;
    mq_pool_announce(transfer->pool, &transfer->member);
  } else if (transfer->request.to_file != MQ_NO_FILE && status < 300) {
    transfer->destination = MQ_TO_FILE;
  }
}

/* A status line begins the head anew: what came before it was a 1xx reply.
 * libcurl fails a body whose coding it doesn't know, so it is asked to leave that one as it is. */
size_t mq_flow_receive_head(char *line, size_t size, size_t count, void *data) {
  mq_transfer *transfer = data;
  size_t length = size * count;
  transfer->active_at = mq_now();
  if (length >= 5 && memcmp(line, "HTTP/", 5) == 0) transfer->head.length = 0;
  if (names_unknown_coding(line, length)) {
    transfer->has_unknown_coding = true;
    curl_easy_setopt(transfer->member.easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
  }
  if (length > MQ_MAX_HEAD - transfer->head.length) return stop(transfer, MQ_LARGE_HEAD);
  if (!append(&transfer->head, line, length, MQ_MAX_HEAD)) return 0;
  if (length > 0 && (*line == '\r' || *line == '\n')) end_head(transfer);
  return length;
}

static bool write_to_file(mq_transfer *transfer, const char *bytes, size_t length) {
  int file = transfer->request.to_file;
  off_t start = (off_t)transfer->received;
  for (size_t done = 0; done < length;) {
    ssize_t written = pwrite(file, bytes + done, length - done, start + (off_t)done);
    if (written < 0 && errno != EINTR) return stop(transfer, MQ_CANNOT_WRITE);
    if (written > 0) done += (size_t)written;
  }
  off_t part = start - start % WRITE_BEHIND;
  if (start + (off_t)length >= part + WRITE_BEHIND)
    sync_file_range(file, part, WRITE_BEHIND, SYNC_FILE_RANGE_WRITE);
  return true;
}

size_t mq_flow_body_limit(const mq_transfer *transfer) {
  return transfer->destination == MQ_TO_MEMORY ? transfer->request.max_body
                                               : transfer->request.max_streamed;
}

size_t mq_flow_receive_body(char *bytes, size_t size, size_t count, void *data) {
  mq_transfer *transfer = data;
  size_t length = size * count;
  size_t limit = mq_flow_body_limit(transfer);
  if (transfer->destination == MQ_TO_STREAM) {
    mq_pool_announce(transfer->pool, &transfer->member);
    transfer->is_paused = transfer->body.length >= MOST_UNREAD;
    if (transfer->is_paused) return CURL_WRITEFUNC_PAUSE;
  }
  if (length > limit - transfer->received) return stop(transfer, MQ_LARGE_BODY);
  bool is_stored = transfer->destination == MQ_TO_FILE
                       ? write_to_file(transfer, bytes, length)
                       : append(&transfer->body, bytes, length, limit);
  if (!is_stored) return 0;
  transfer->received += length;
  return length;
}

/* Sends no more than Content-Length has promised, though the file may have grown since. */
size_t mq_flow_send_file(char *bytes, size_t size, size_t count, void *data) {
  mq_transfer *transfer = data;
  size_t left = transfer->request.body_length - transfer->sent;
  size_t wanted = left < size * count ? left : size * count;
  if (wanted == 0) return 0;
  ssize_t length =
      TEMP_FAILURE_RETRY(pread(transfer->request.body_file, bytes, wanted, (off_t)transfer->sent));
  if (length <= 0) {
    stop(transfer, length == 0 ? MQ_FILE_SHRANK : MQ_CANNOT_READ);
    return CURL_READFUNC_ABORT;
  }
  transfer->sent += (size_t)length;
  return (size_t)length;
}

/* libcurl starts again when a connection that it reused turns out to have been closed. */
int mq_flow_seek_file(void *data, curl_off_t offset, int origin) {
  mq_transfer *transfer = data;
  if (origin != SEEK_SET || offset != 0) return CURL_SEEKFUNC_CANTSEEK;
  transfer->sent = 0;
  return CURL_SEEKFUNC_OK;
}

int mq_flow_note_progress(void *data, curl_off_t to_receive, curl_off_t received,
                          curl_off_t to_send, curl_off_t sent) {
  (void)to_receive, (void)to_send;
  mq_transfer *transfer = data;
  if (received + sent != transfer->moved) transfer->active_at = mq_now();
  transfer->moved = received + sent;
  return 0;
}
