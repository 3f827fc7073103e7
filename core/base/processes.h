/* Finds and kills what a process has left behind. Nothing here allocates or takes a lock, so it is
 * safe in a signal handler and in a reaper. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Reads the entries of a directory of /proc that are numbers: pids, or descriptors. */
typedef struct {
  int directory; /* open, and the caller's */
  long length;
  long at;
  _Alignas(8) char entries[8192];
} mq_listing;

/* The next number, or -1 at the end. */
int mq_listing_next(mq_listing *self);

/* Kills every process in this session but the caller. */
void mq_kill_session(pid_t session);

/* Once a program's reaper is dead, no parent, group or session says whose its descendants are. So
 * they carry a brand, which names the reaper and its owner, the process that started that. The
 * brand is their soft RLIMIT_LOCKS: Linux ignores that limit, and hands it down through fork and
 * exec. */
uint64_t mq_brand_for(pid_t owner, pid_t reaper);

/* Brands this process and its future children, and returns what the brand has replaced. */
uint64_t mq_set_brand(uint64_t brand);

/* Kills the programs of one of an owner's reapers, with their descendants. */
void mq_kill_programs_of_reaper(pid_t owner, pid_t reaper);

/* Kills all that a session's leader has left: the session, and the programs of its reapers. */
void mq_kill_remains(pid_t leader);
