/* A runner's process and its streams. */
#include "host/runner/runner.h"
#include "host/supervisor/host.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum { ERROR_TAIL = 1024, LONGEST_ERROR_LINE = 4096 };

typedef struct {
  uv_write_t request;
  mq_buffer bytes;
} pending_write;

static void on_closed(uv_handle_t *handle) {
  mq_child *self = handle->data;
  if (--self->open_handles > 0) return;
  mq_board_unmap(self->board);
  mq_handlers_release(self->handlers);
  mq_buffer_free(&self->inbox);
  mq_buffer_free(&self->outbox);
  mq_buffer_free(&self->error_line);
  mq_buffer_free(&self->error_tail);
  free(self);
}

static void close_handles(mq_child *self) {
  uv_handle_t *handles[] = {(uv_handle_t *)&self->socket, (uv_handle_t *)&self->errors,
                            (uv_handle_t *)&self->process};
  for (int i = 0; i < 3; i++) {
    handles[i]->data = self;
    if (i < self->open_handles) uv_close(handles[i], on_closed);
  }
}

void mq_child_signal(mq_child *self, int signal_number) {
  kill(self->process.pid, signal_number);
}

void mq_child_kill(mq_child *self) {
  kill(-self->process.pid, SIGKILL);
  self->state = MQ_QUITTING;
}

void mq_child_collect(mq_child *self) {
  bool is_sound = mq_board_read(self->board, &self->inbox);
  mq_slice rest = mq_buffer_slice(&self->inbox);
  mq_frame frame;
  for (mq_frame_status status;
       is_sound && (status = mq_frame_read(&rest, &frame)) != MQ_FRAME_PARTIAL;)
    is_sound = status == MQ_FRAME_WHOLE && mq_child_heard(self, &frame);
  mq_buffer_drop(&self->inbox, self->inbox.length - (is_sound ? rest.length : 0));
  if (!is_sound) mq_child_kill(self);
}

static void log_error_line(mq_child *self, mq_slice line) {
  mq_log_begin(&self->host->log, MQ_WARN, "stderr");
  mq_log_integer(&self->host->log, "pid", (uint64_t)self->process.pid);
  mq_log_end(&self->host->log, line);
}

static void take_errors(mq_child *self, mq_slice bytes) {
  mq_buffer_add_to_tail(&self->error_tail, bytes, ERROR_TAIL);
  mq_buffer_add(&self->error_line, bytes.data, bytes.length);
  mq_slice rest = mq_buffer_slice(&self->error_line);
  for (const char *end; rest.data && (end = memchr(rest.data, '\n', rest.length));) {
    log_error_line(self, mq_slice_take(&rest, (size_t)(end - rest.data)));
    mq_slice_take(&rest, 1);
  }
  if (rest.length > LONGEST_ERROR_LINE) log_error_line(self, mq_slice_take(&rest, rest.length));
  mq_buffer_drop(&self->error_line, self->error_line.length - rest.length);
}

static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  mq_host *host = ((mq_child *)handle->data)->host;
  (void)suggested;
  *buffer = uv_buf_init(host->scratch, sizeof host->scratch);
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer) {
  mq_child *self = stream->data;
  if (length < 0)
    uv_read_stop(stream);
  else if (stream == (uv_stream_t *)&self->errors)
    take_errors(self, (mq_slice){buffer->base, (size_t)length});
  else
    mq_child_collect(self);
}

/* A process that left the group may hold the pipe open and go on writing, so this is bounded. */
static void take_last_errors(mq_child *self) {
  char *bytes = self->host->scratch;
  int descriptor = -1;
  uv_fileno((uv_handle_t *)&self->errors, &descriptor);
  ssize_t length = 0;
  for (int i = 0; i < 256 && (length = read(descriptor, bytes, sizeof self->host->scratch)) > 0;
       i++)
    take_errors(self, (mq_slice){bytes, (size_t)length});
  if (self->error_line.length) log_error_line(self, mq_buffer_slice(&self->error_line));
}

static void on_exit_of(uv_process_t *process, int64_t status, int signal_number) {
  mq_child *self = process->data;
  kill(-process->pid, SIGKILL);
  mq_child_collect(self);
  take_last_errors(self);
  mq_child_exited(self, status, signal_number);
  mq_child **place = &self->host->children;
  while (*place != self) place = &(*place)->next;
  *place = self->next;
  close_handles(self);
}

/* It is a fresh image of this program, since a fork would share the supervisor's signal handlers
 * and connections. It leads a process group, so that a kill takes its own children too. */
static int start_process(mq_child *self, int board) {
  enum { PIPE = UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE };
  uv_stdio_container_t stdio[] = {
      [STDIN_FILENO] = {.flags = UV_IGNORE},
      [STDOUT_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDOUT_FILENO},
      [STDERR_FILENO] = {.flags = (uv_stdio_flags)PIPE,
                         .data.stream = (uv_stream_t *)&self->errors},
      [MQ_SOCKET_FD] = {.flags = (uv_stdio_flags)PIPE, .data.stream = (uv_stream_t *)&self->socket},
      [MQ_BOARD_FD] = {.flags = UV_INHERIT_FD, .data.fd = board}};
  uv_process_options_t options = {.exit_cb = on_exit_of,
                                  .file = "/proc/self/exe",
                                  .args = (char *[]){"moonq", MQ_RUNNER_ARGUMENT, NULL},
                                  .flags = UV_PROCESS_DETACHED,
                                  .stdio_count = sizeof stdio / sizeof *stdio,
                                  .stdio = stdio};
  self->board->gate = self->next_ticket = 1;
  self->board->lease_ends = self->role == MQ_FRAME_INSPECT ? MQ_NEVER : self->host->lease.ends;
  self->board->lease_margin = self->host->lease.margin;
  self->open_handles++;
  return uv_spawn(&self->host->loop, &self->process, &options);
}

mq_child *mq_child_spawn(mq_host *host, mq_frame_kind role, mq_handlers *handlers) {
  mq_child *self = mq_allocate(sizeof *self);
  *self = (mq_child){.host = host,
                     .role = role,
                     .handlers = mq_handlers_retain(handlers),
                     .since = mq_now(),
                     .open_handles = 2};
  uv_pipe_init(&host->loop, &self->socket, 0);
  uv_pipe_init(&host->loop, &self->errors, 0);
  int board = -1;
  self->board = mq_board_create(&board);
  int problem = self->board ? start_process(self, board) : -errno;
  if (board >= 0) close(board);
  if (problem) {
    mq_log_say(&host->log, MQ_ALERT, "runner", "cannot start one: %s", uv_strerror(problem));
    close_handles(self);
    return NULL;
  }
  self->process.data = self->socket.data = self->errors.data = self;
  uv_read_start((uv_stream_t *)&self->socket, lend_buffer, on_read);
  uv_read_start((uv_stream_t *)&self->errors, lend_buffer, on_read);
  mq_child **place = &host->children;
  while (*place) place = &(*place)->next;
  *place = self;

  mq_slice source = role == MQ_FRAME_INSPECT ? mq_slice_of(host->settings->directory)
                                             : mq_buffer_slice(&handlers->bundle);
  mq_child_send(
      self, &(mq_frame){.kind = role, .parts = {source, mq_slice_of(host->settings->database)}});
  mq_child_flush(self);
  return self;
}

void mq_child_send(mq_child *self, const mq_frame *frame) {
  mq_frame_write(&self->outbox, frame);
}

static void on_written(uv_write_t *request, int status) {
  pending_write *write = (pending_write *)request;
  (void)status; /* a runner that can't be written to is about to be seen to exit */
  mq_buffer_free(&write->bytes);
  free(write);
}

void mq_child_flush(mq_child *self) {
  if (!self->outbox.length) return;
  pending_write *write = mq_allocate(sizeof *write);
  write->bytes = self->outbox;
  self->outbox = (mq_buffer){0};
  uv_buf_t bytes = uv_buf_init(write->bytes.data, (unsigned)write->bytes.length);
  int problem = uv_write(&write->request, (uv_stream_t *)&self->socket, &bytes, 1, on_written);
  if (problem) on_written(&write->request, problem);
}
