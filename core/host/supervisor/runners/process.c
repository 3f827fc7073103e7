#include "host/supervisor/runners/process.h"
#include "base/processes.h"
#include "host/runner/permits.h"
#include "host/runner/runner.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum { ERROR_TAIL = 1024, LONGEST_ERROR_LINE = 4096, READ_SIZE = 16 << 10, LAST_READS = 5 };

/* A program that floods its stderr is slowed, so that all runners' together take this share of the
 * supervisor's time. Bursts are let through. */
static const double RELAY_SHARE = 0.05, RELAY_BURST = 0.1;

typedef struct {
  uv_write_t request;
  mq_buffer bytes;
} pending_write;

static void on_closed(uv_handle_t *handle) {
  mq_process *self = handle->data;
  if (--self->open_handles > 0) return;
  mq_control_unmap(self->control);
  mq_buffer_free(&self->inbox);
  mq_buffer_free(&self->outbox);
  mq_buffer_free(&self->error_line);
  mq_buffer_free(&self->error_tail);
  mq_buffer_free(&self->ending);
  free(self);
}

void mq_process_close(mq_process *self) {
  uv_close((uv_handle_t *)&self->socket, on_closed);
  uv_close((uv_handle_t *)&self->errors, on_closed);
  if (self->handle.loop) uv_close((uv_handle_t *)&self->handle, on_closed);
}

void mq_process_signal(mq_process *self, int signal_number) {
  if (self->ending.data) return; /* its pid may be another process's by now */
  kill(self->handle.pid, signal_number);
}

static void log_error_line(mq_process *self, mq_slice line) {
  mq_log_begin(self->log, MQ_WARN, "stderr");
  mq_log_integer(self->log, "pid", (uint64_t)self->handle.pid);
  mq_log_end(self->log, line);
}

/* Takes in the bytes that have just been read into the end of `error_line`. */
static void take_errors(mq_process *self, size_t length) {
  mq_buffer *line = &self->error_line;
  mq_buffer_add_to_tail(&self->error_tail, (mq_slice){line->data + line->length, length},
                        ERROR_TAIL);
  line->length += length;
  mq_slice rest = mq_buffer_slice(line);
  for (const char *end; rest.data && (end = memchr(rest.data, '\n', rest.length));) {
    log_error_line(self, mq_slice_take(&rest, (size_t)(end - rest.data)));
    mq_slice_take(&rest, 1);
  }
  if (rest.length > LONGEST_ERROR_LINE) log_error_line(self, mq_slice_take(&rest, rest.length));
  mq_buffer_drop(line, line->length - rest.length);
}

static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  mq_process *self = handle->data;
  (void)suggested;
  *buffer = handle == (uv_handle_t *)&self->socket
                ? uv_buf_init(self->wakes, sizeof self->wakes)
                : uv_buf_init(mq_buffer_reserve(&self->error_line, READ_SIZE), READ_SIZE);
}

static void relay_errors(mq_process *self, size_t length) {
  double began_at = mq_now();
  take_errors(self, length);
  mq_log *log = self->log;
  log->relay_at = fmax(log->relay_at, began_at - RELAY_BURST) + (mq_now() - began_at) / RELAY_SHARE;
  self->is_resting = log->relay_at > began_at;
  if (self->is_resting) uv_read_stop((uv_stream_t *)&self->errors);
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer) {
  mq_process *self = stream->data;
  if (length < 0)
    uv_read_stop(stream);
  else if (buffer->base == self->wakes)
    self->has_news = true;
  else
    relay_errors(self, (size_t)length);
}

void mq_process_advance(mq_process *self, mq_alarm *alarm) {
  if (!self->is_resting || !mq_is_due(alarm, self->log->relay_at)) return;
  self->is_resting = false;
  uv_read_start((uv_stream_t *)&self->errors, lend_buffer, on_read);
}

/* A process that left the session may keep the pipe open and go on writing, so this is bounded. */
static void take_last_errors(mq_process *self) {
  int descriptor = -1;
  uv_read_stop((uv_stream_t *)&self->errors);
  uv_fileno((uv_handle_t *)&self->errors, &descriptor);
  for (int i = 0; i < LAST_READS; i++) {
    ssize_t length = read(descriptor, mq_buffer_reserve(&self->error_line, READ_SIZE), READ_SIZE);
    if (length <= 0) break;
    take_errors(self, (size_t)length);
  }
  if (self->error_line.length) log_error_line(self, mq_buffer_slice(&self->error_line));
}

/* Only glibc 2.32 and later know the names. These are the signals that runners die of. */
static void describe_signal(mq_buffer *text, int number) {
  static const char *const names[NSIG] = {
      [SIGABRT] = "SIGABRT", [SIGALRM] = "SIGALRM", [SIGBUS] = "SIGBUS",   [SIGFPE] = "SIGFPE",
      [SIGILL] = "SIGILL",   [SIGKILL] = "SIGKILL", [SIGQUIT] = "SIGQUIT", [SIGSEGV] = "SIGSEGV",
      [SIGSYS] = "SIGSYS",   [SIGTERM] = "SIGTERM", [SIGTRAP] = "SIGTRAP", [SIGXCPU] = "SIGXCPU",
      [SIGXFSZ] = "SIGXFSZ"};
  mq_buffer_print(text, "was killed by signal %d", number);
  if (number < NSIG && names[number]) mq_buffer_print(text, ", %s", names[number]);
  mq_buffer_print(text, " (%s)", strsignal(number));
}

static void on_exit_of(uv_process_t *handle, int64_t status, int signal_number) {
  mq_process *self = handle->data;
  mq_kill_remains(handle->pid);
  take_last_errors(self);
  self->has_news = true;
  if (signal_number)
    describe_signal(&self->ending, signal_number);
  else
    mq_buffer_print(&self->ending, "exited with status %d", (int)status);
  mq_slice tail = mq_buffer_slice(&self->error_tail);
  while (tail.length && tail.data[tail.length - 1] == '\n') tail.length--;
  if (tail.length) mq_buffer_add_text(&self->ending, "; its stderr ends: ");
  mq_buffer_add(&self->ending, tail.data, tail.length);
}

/* It is a fresh image of this program, since a fork would share the supervisor's signal handlers
 * and connections. Its stderr is a real pipe, because a script can't open /dev/stderr on a socket.
 */
static int spawn(mq_process *self, uv_loop_t *loop, int control, int permits, int errors) {
  enum { PIPE = UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE };
  uv_stdio_container_t stdio[] = {
      [STDIN_FILENO] = {.flags = UV_IGNORE},
      [STDOUT_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDOUT_FILENO},
      [STDERR_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = errors},
      [MQ_SOCKET_FD] = {.flags = (uv_stdio_flags)PIPE, .data.stream = (uv_stream_t *)&self->socket},
      [MQ_CONTROL_FD] = {.flags = UV_INHERIT_FD, .data.fd = control},
      [MQ_PERMITS_FD] = {.flags = UV_INHERIT_FD, .data.fd = permits}};
  uv_process_options_t options = {.exit_cb = on_exit_of,
                                  .file = "/proc/self/exe",
                                  .args = (char *[]){"moonq", MQ_RUNNER_ARGUMENT, NULL},
                                  .flags = UV_PROCESS_DETACHED,
                                  .stdio_count = sizeof stdio / sizeof *stdio,
                                  .stdio = stdio};
  self->open_handles++;
  return uv_spawn(loop, &self->handle, &options);
}

mq_process *mq_process_start(uv_loop_t *loop, mq_log *log, int permits, double lease_ends,
                             double lease_margin) {
  mq_process *self = mq_allocate(sizeof *self);
  *self = (mq_process){.log = log, .open_handles = 2};
  uv_pipe_init(loop, &self->socket, 0);
  uv_pipe_init(loop, &self->errors, 0);
  self->handle.data = self->socket.data = self->errors.data = self;
  int control = -1;
  self->control = mq_control_create(&control);
  int errors[2];
  int problem = self->control ? uv_pipe(errors, UV_NONBLOCK_PIPE, 0) : -errno;
  if (self->control && !problem) {
    uv_pipe_open(&self->errors, errors[0]);
    self->control->gate = 1;
    self->control->lease_ends = lease_ends;
    self->control->lease_margin = lease_margin;
    problem = spawn(self, loop, control, permits, errors[1]);
    close(errors[1]);
  }
  if (control >= 0) close(control);
  if (problem) {
    mq_log_say(log, MQ_ALERT, "runner", "cannot start one: %s", uv_strerror(problem));
    mq_process_close(self);
    return NULL;
  }
  uv_read_start((uv_stream_t *)&self->socket, lend_buffer, on_read);
  uv_read_start((uv_stream_t *)&self->errors, lend_buffer, on_read);
  return self;
}

void mq_process_send(mq_process *self, const mq_frame *frame) {
  mq_frame_write(&self->outbox, frame);
}

static void on_written(uv_write_t *request, int status) {
  pending_write *write = (pending_write *)request;
  (void)status; /* a runner that can't be written to is about to be seen to exit */
  mq_buffer_free(&write->bytes);
  free(write);
}

void mq_process_flush(mq_process *self) {
  if (!self->outbox.length) return;
  pending_write *write = mq_allocate(sizeof *write);
  write->bytes = self->outbox;
  self->outbox = (mq_buffer){0};
  uv_buf_t bytes = uv_buf_init(write->bytes.data, (unsigned)write->bytes.length);
  int problem = uv_write(&write->request, (uv_stream_t *)&self->socket, &bytes, 1, on_written);
  if (problem) on_written(&write->request, problem);
}
