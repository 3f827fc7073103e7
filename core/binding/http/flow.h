/* libcurl's callbacks for a transfer's bytes: where they come from, and where they go.
 * In each, `data` is the mq_transfer. */
#pragma once

#include "binding/http/transfer.h"

enum { MQ_MAX_HEAD = 256 * 1024 };

size_t mq_flow_receive_head(char *line, size_t size, size_t count, void *data);
size_t mq_flow_receive_body(char *bytes, size_t size, size_t count, void *data);
size_t mq_flow_send_file(char *bytes, size_t size, size_t count, void *data);

int mq_flow_seek_file(void *data, curl_off_t offset, int origin);
int mq_flow_note_progress(void *data, curl_off_t to_receive, curl_off_t received,
                          curl_off_t to_send, curl_off_t sent);

/* The most bytes of body that the transfer accepts. */
size_t mq_flow_body_limit(const mq_transfer *transfer);
