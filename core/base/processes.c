#include "base/processes.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_PASSES = 16, PID_BITS = 22, NAMESPACE_BITS = 18 };

/* As getdents64 writes it. */
typedef struct {
  uint64_t inode;
  int64_t offset;
  unsigned short size;
  unsigned char type;
  char name[];
} directory_entry;

/* As prlimit64 takes it, whatever the size of the C library's own. */
typedef struct {
  uint64_t soft;
  uint64_t hard;
} limit;

/* Which processes to kill. A field that is 0 picks none. */
typedef struct {
  pid_t session;
  uint64_t first_brand;
  uint64_t last_brand;
} victims;

static bool is_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

int mq_listing_next(mq_listing *self) {
  for (;;) {
    if (self->at >= self->length) {
      self->at = 0;
      self->length = syscall(SYS_getdents64, self->directory, self->entries, sizeof self->entries);
      if (self->length <= 0) return -1;
    }
    const directory_entry *entry = (const directory_entry *)(self->entries + self->at);
    self->at += entry->size;
    if (!is_digit(entry->name[0])) continue;
    int number = 0;
    for (const char *at = entry->name; is_digit(*at); at++) number = number * 10 + (*at - '0');
    return number;
  }
}

/* The pid namespace is part of it, since a host outside a container sees the processes inside,
 * where the same pids are in use. The kernel numbers namespaces upwards from a round number. */
uint64_t mq_brand_for(pid_t owner, pid_t reaper) {
  struct stat pids = {0};
  stat("/proc/self/ns/pid", &pids);
  uint64_t brand = 1 << NAMESPACE_BITS | pids.st_ino % (1 << NAMESPACE_BITS);
  return (brand << PID_BITS | (uint64_t)owner) << PID_BITS | (uint64_t)reaper;
}

/* Zeros if the process has ended, or is another user's. */
static limit limit_of(pid_t pid) {
  limit locks = {0};
  syscall(SYS_prlimit64, pid, RLIMIT_LOCKS, NULL, &locks);
  return locks;
}

uint64_t mq_set_brand(uint64_t brand) {
  limit before = limit_of(0);
  syscall(SYS_prlimit64, 0, RLIMIT_LOCKS, &(limit){brand, before.hard}, NULL);
  return before.soft;
}

static bool is_among(const victims *chosen, pid_t pid) {
  if (chosen->session && getsid(pid) == chosen->session) return true;
  uint64_t brand = chosen->first_brand ? limit_of(pid).soft : 0;
  return brand && brand >= chosen->first_brand && brand <= chosen->last_brand;
}

/* Returns the sum of the pids that it killed. */
static int64_t kill_once(const victims *chosen) {
  mq_listing processes = {.directory = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (processes.directory < 0) return 0;
  int64_t sum = 0;
  for (pid_t pid; (pid = mq_listing_next(&processes)) > 0;)
    if (is_among(chosen, pid) && pid != getpid() && kill(pid, SIGKILL) == 0) sum += pid;
  close(processes.directory);
  return sum;
}

/* A victim may fork during a pass, so they go on until one finds just what the last did. */
static void kill_all(const victims *chosen) {
  int64_t last = 0;
  for (int pass = 0; pass < MOST_PASSES; pass++) {
    int64_t found = kill_once(chosen);
    if (found == last) return;
    last = found;
  }
}

void mq_kill_session(pid_t session) {
  kill_all(&(victims){.session = session});
}

void mq_kill_programs_of_reaper(pid_t owner, pid_t reaper) {
  uint64_t brand = mq_brand_for(owner, reaper);
  kill_all(&(victims){.session = reaper, .first_brand = brand, .last_brand = brand});
}

void mq_kill_remains(pid_t leader) {
  uint64_t first = mq_brand_for(leader, 0);
  kill_all(&(victims){
      .session = leader, .first_brand = first, .last_brand = first + (1 << PID_BITS) - 1});
}
