/* A fork would copy the page tables of a Lua heap for each program, so the reaper shares this
 * process's memory instead. Three things follow:
 *
 * - It needs an errno of its own. So a thread is started for it, which lends it its thread-local
 *   storage and its stack, and only waits meanwhile.
 * - It must not call malloc or stdio. This process may be killed while it holds their locks, and
 *   that is just when the reaper has work to do.
 * - When the kernel kills this process for its memory, it kills the reaper too. See `spawn` for
 *   what ends the program then. */
#include "binding/exec_reaper.h"
#include "base/libc.h"
#include "base/processes.h"
#include "base/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { STACK_SIZE = 128 << 10, MOST_PIDS = 1 << 22 };

/* The system call came with Linux 5.9, and some sandboxes refuse it. */
static bool close_from(int first) {
#ifdef SYS_close_range
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return true;
#endif
  mq_listing open_ones = {.directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY)};
  if (open_ones.directory < 0) return false;
  for (int descriptor; (descriptor = mq_listing_next(&open_ones)) >= 0;)
    if (descriptor >= first && descriptor != open_ones.directory) close(descriptor);
  return close(open_ones.directory) == 0;
}

/* Moves the descriptors to 0 and up, and closes every other: a copy of a connection or of another
 * program's pipe would keep that open. They go by way of higher numbers, as some may be that low.
 */
static bool arrange_descriptors(const int *descriptors) {
  int copies[MQ_REAPER_DESCRIPTORS];
  for (int i = 0; i < MQ_REAPER_DESCRIPTORS; i++)
    if ((copies[i] = fcntl(descriptors[i], F_DUPFD, MQ_REAPER_DESCRIPTORS)) < 0) return false;
  for (int i = 0; i < MQ_REAPER_DESCRIPTORS; i++)
    if (dup3(copies[i], i, i == MQ_REAPER_CONTROL ? O_CLOEXEC : 0) < 0) return false;
  return close_from(MQ_REAPER_DESCRIPTORS);
}

/* The reaper leaves this process's group, so that it survives a kill of that group. Under gVisor, a
 * setsid that succeeds may return 0. Returns a descriptor that is readable when a child has ended,
 * or -1 with errno set. */
static int become_reaper(const mq_reaper *self) {
  sigset_t children;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  prctl(PR_SET_NAME, "moonq-reaper");
  bool is_ready = setsid() >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 &&
                  signal(SIGCHLD, SIG_DFL) != SIG_ERR && arrange_descriptors(self->descriptors) &&
                  (!self->directory || chdir(self->directory) == 0);
  return is_ready ? signalfd(-1, &children, SFD_CLOEXEC) : -1;
}

/* Has the kernel kill a group when the reaper dies, even if nobody is left to see that. When one
 * end of a pipe closes, the owner of the other end gets a signal; and only the reaper holds them.
 */
static void tie_to_reaper(const int *pipe_ends, pid_t group) {
  for (int i = 0; i < 2; i++) {
    if (fcntl(pipe_ends[i], F_SETSIG, SIGKILL) == 0 && fcntl(pipe_ends[i], F_SETOWN, -group) == 0)
      fcntl(pipe_ends[i], F_SETFL, O_ASYNC);
  }
}

/* The program leads a group, so that its `kill 0` reaches only its own. If the reaper is killed,
 * that group dies with it, and the descendants that have left the group are found by their brand.
 * The reaper itself must not keep the brand, or it would be killed before it has done its work.
 * Returns 0 or an errno. */
static int spawn(mq_reaper *self) {
  int tie[2];
  if (pipe2(tie, O_CLOEXEC) != 0) return errno;
  posix_spawnattr_t settings;
  sigset_t signals;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setflags(&settings,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&settings, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&settings, &signals);
  uint64_t unbranded = mq_set_brand(mq_brand_for(self->owner, getpid()));
  int problem =
      posix_spawn(&self->program, self->path, NULL, &settings, self->arguments, self->environment);
  if (!problem) tie_to_reaper(tie, self->program);
  mq_set_brand(unbranded);
  return problem;
}

/* Returns when the program has ended or is to be stopped. Orphans that end meanwhile are reaped. */
static void wait_for_program(mq_reaper *self, int endings) {
  struct pollfd watches[] = {{.fd = endings, .events = POLLIN},
                             {.fd = MQ_REAPER_CONTROL, .events = POLLIN}};
  struct signalfd_siginfo ending;
  while (TEMP_FAILURE_RETRY(poll(watches, 2, -1)) > 0 && !watches[1].revents &&
         read(endings, &ending, sizeof ending) > 0) {
    int status = 0;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (child != self->program) continue;
      self->status = status;
      return;
    }
  }
}

/* Kills it, with the group that it leads if any. Returns false if it is no child, or can't be
 * killed, as when it has become another user's. */
static bool kill_if_child(pid_t pid) {
  siginfo_t unused;
  if (waitid(P_PID, (id_t)pid, &unused, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
  kill(-pid, SIGKILL);
  return kill(pid, SIGKILL) == 0;
}

/* Returns whether it killed any. */
static bool kill_listed_children(void) {
  mq_listing processes = {.directory = open("/proc", O_RDONLY | O_DIRECTORY)};
  if (processes.directory < 0) return false;
  bool has_killed = false;
  for (pid_t pid; (pid = mq_listing_next(&processes)) > 0;) has_killed |= kill_if_child(pid);
  close(processes.directory);
  return has_killed;
}

/* Mounted with hidepid, /proc leaves out a process that is not dumpable, such as ssh-agent. So this
 * asks the kernel about one pid after another. A child's is most likely just above the reaper's, or
 * else a low one, if the numbers have wrapped around. Returns whether it killed one. */
static bool kill_hidden_child(void) {
  pid_t reaper = getpid();
  for (pid_t step = 1; step < MOST_PIDS; step++) {
    if (reaper + step < MOST_PIDS && kill_if_child(reaper + step)) return true;
    if (step < reaper && kill_if_child(step)) return true;
  }
  return false;
}

/* Each generation that dies hands its children to the reaper. Most programs leave nothing behind,
 * which one call of waitpid shows, and then /proc is not read. */
static void kill_descendants(const mq_reaper *self) {
  kill(-self->program, SIGKILL);
  for (pid_t child; (child = waitpid(-1, NULL, WNOHANG)) >= 0;) {
    if (child > 0) continue;
    if (!kill_listed_children() && !kill_hidden_child()) return;
    waitpid(-1, NULL, 0);
  }
}

static int run_reaper(void *argument) {
  mq_reaper *self = argument;
  int endings = become_reaper(self);
  self->problem = endings < 0 ? errno : spawn(self);
  if (self->program > 0 && !self->problem) {
    wait_for_program(self, endings);
    kill_descendants(self);
  }
  self->has_ended = true;
  if (endings >= 0) shutdown(MQ_REAPER_CONTROL, SHUT_WR);
  return 0;
}

static void *run_thread(void *argument) {
  mq_reaper *self = argument;
  alignas(16) char stack[STACK_SIZE];
  pid_t pid = clone(run_reaper, stack + sizeof stack, CLONE_VM | SIGCHLD, self);
  if (pid < 0) {
    self->problem = errno;
    self->has_ended = true;
  }
  for (int i = 0; i < MQ_REAPER_DESCRIPTORS; i++) close(self->descriptors[i]);
  if (pid < 0) return NULL;
  self->pid = pid;
  TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
  if (!self->has_ended) mq_kill_programs_of_reaper(self->owner, pid);
  self->has_ended = true;
  return NULL;
}

int mq_reaper_start(mq_reaper *self) {
  self->owner = getpid();
  self->status = SIGKILL; /* as waitpid gives a death by it, unless the program ends by itself */
  return mq_start_thread(&self->thread, run_thread, self);
}

void mq_reaper_join(mq_reaper *self) {
  pthread_join(self->thread, NULL);
}
