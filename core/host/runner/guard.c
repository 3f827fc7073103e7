#include "host/runner/guard.h"
#include "base/clock.h"
#include "base/processes.h"
#include "base/thread.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_FRAMES = 40, SIGNAL_STACK_SIZE = 64 << 10 };

/* A signal handler has no other way to it. */
static mq_guard *the_guard;

void mq_guard_kill(void) {
  mq_kill_session(getpid());
  kill(getpid(), SIGKILL);
}

static bool is_ours(const lua_Debug *frame) {
  return frame->source[0] == '@' && strstr(frame->source, "moonq/internal/");
}

void mq_guard_trace(mq_guard *guard) {
  lua_State *thread = guard->thread;
  char *text = guard->control->traceback;
  lua_Debug frame;
  if (!thread || text[0]) return;
  int length = snprintf(text, MQ_TRACEBACK_SIZE, "stack traceback:");
  for (int level = 0; level < MOST_FRAMES && length < MQ_TRACEBACK_SIZE; level++) {
    if (!lua_getstack(thread, level, &frame) || !lua_getinfo(thread, "Sln", &frame)) break;
    if (is_ours(&frame)) continue;
    char line[16] = "";
    if (frame.currentline > 0) (void)snprintf(line, sizeof line, ":%d", frame.currentline);
    length +=
        snprintf(text + length, (size_t)(MQ_TRACEBACK_SIZE - length), "\n\t%s%s: in function '%s'",
                 frame.short_src, line, frame.name ? frame.name : "?");
  }
}

static void end_with_trace(int signal_number) {
  (void)signal_number;
  mq_guard_trace(the_guard);
  mq_guard_kill();
}

/* A cooperative task is left only from its own code, never halfway through moonq's bookkeeping. */
static void on_hook(lua_State *thread, lua_Debug *frame) {
  if (!the_guard->is_shared) end_with_trace(0);
  if (thread != the_guard->thread ||
      the_guard->control->running != the_guard->control->to_interrupt) {
    lua_sethook(thread, NULL, 0, 0);
  } else if (lua_isyieldable(thread) && lua_getinfo(thread, "S", frame) && !is_ours(frame)) {
    lua_sethook(thread, NULL, 0, 0);
    lua_yield(thread, 0);
  }
}

static void interrupt(int signal_number) {
  (void)signal_number;
  lua_State *thread = the_guard->thread;
  if (thread && the_guard->control->running == the_guard->control->to_interrupt)
    lua_sethook(thread, on_hook, LUA_MASKCOUNT, 1);
}

static void crash(int signal_number) {
  mq_guard_trace(the_guard);
  (void)raise(signal_number);
}

static void freeze(int signal_number) {
  (void)signal_number;
  for (;;) pause();
}

/* Not SIG_IGN, which the programs that a handler starts would inherit. */
static void ignore(int signal_number) {
  (void)signal_number;
}

static void note_termination(int signal_number) {
  (void)signal_number;
  the_guard->control->terminated_at = mq_now();
}

static void handle_signals(void) {
  static char stack[SIGNAL_STACK_SIZE];
  enum { FATAL = (int)(SA_RESETHAND | SA_NODEFER | SA_ONSTACK) };
  static const struct {
    void (*handler)(int);
    int number;
    int flags;
  } actions[] = {{interrupt, SIGUSR1, SA_RESTART},
                 {end_with_trace, SIGUSR2, 0},
                 {note_termination, SIGTERM, SA_RESTART},
                 {note_termination, SIGINT, SA_RESTART},
                 {ignore, SIGHUP, SA_RESTART},
                 {ignore, SIGPIPE, SA_RESTART},
                 {crash, SIGSEGV, FATAL},
                 {crash, SIGBUS, FATAL},
                 {crash, SIGABRT, FATAL},
                 {crash, SIGFPE, FATAL},
                 {crash, SIGILL, FATAL},
                 {freeze, SIGPWR, 0}};
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  for (size_t i = 0; i < sizeof actions / sizeof *actions; i++) {
    struct sigaction action = {.sa_handler = actions[i].handler, .sa_flags = actions[i].flags};
    sigaction(actions[i].number, &action, NULL);
  }
}

/* The kernel's timer is the backstop: it kills a runner that is stopped, too. */
static void *watch(void *timer) {
  struct pollfd supervisor = {.fd = MQ_SOCKET_FD, .events = POLLRDHUP};
  for (;;) {
    double ends = the_guard->control->lease_ends;
    double left = ends - mq_now();
    struct itimerspec backstop = {.it_value =
                                      mq_timespec(ends + the_guard->control->lease_margin / 2)};
    struct timespec pause = mq_timespec(fmin(left, fmax(left / 4, 0.01)));
    timer_settime(timer, TIMER_ABSTIME, &backstop, NULL);
    if (left <= 0 || ppoll(&supervisor, 1, &pause, NULL) > 0) break;
  }
  /* Otherwise the handler could see its program die, and report an outcome in the meantime. */
  syscall(SYS_tgkill, getpid(), getpid(), SIGPWR);
  mq_guard_kill();
  return NULL;
}

static void *do_nothing(void *unused) {
  return unused;
}

/* Under a limit on processes, runners must not take the last. The supervisor needs a thread to
 * reconnect, and would lose its lease without one. */
static int check_for_spare_process(void) {
  pthread_t spare;
  int problem = mq_start_thread(&spare, do_nothing, NULL);
  return problem ? problem : pthread_join(spare, NULL);
}

bool mq_guard_start(mq_guard *guard) {
  the_guard = guard;
  handle_signals();
  struct sigevent fatal = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  timer_t timer = NULL;
  if (timer_create(CLOCK_BOOTTIME, &fatal, &timer) != 0) return false;
  int problem = mq_start_thread(NULL, watch, timer);
  errno = problem ? problem : check_for_spare_process();
  return errno == 0;
}
