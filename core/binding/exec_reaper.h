/* Runs a program so that nothing which it starts can outlive it, or outlive this process.
 *
 * The program's parent is a reaper: a small process that the kernel makes the parent of all the
 * program's orphans too, whatever group or session they have moved to. When the program ends, or
 * the control socket is shut or closed, the reaper kills every descendant and then reports. */
#ifndef MOONQ_BINDING_EXEC_REAPER_H
#define MOONQ_BINDING_EXEC_REAPER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

/* The reaper's descriptors: the program's three streams, and its end of the control socket. */
enum { MQ_REAPER_CONTROL = 3, MQ_REAPER_DESCRIPTORS };

/* This, and all that it points to, belongs to the caller and must last until mq_reaper_join. */
typedef struct {
  const char *path;
  char *const *arguments;
  char *const *environment;
  const char *directory; /* NULL for this process's */
  int descriptors[MQ_REAPER_DESCRIPTORS];

  pthread_t thread;
  pid_t owner;       /* this process */
  _Atomic pid_t pid; /* the reaper's; 0 until it has started */
  pid_t program;
  atomic_bool has_ended; /* set before the other end of the control socket reads as closed */
  int problem;           /* once it has ended: the errno with which it failed to start, or 0 */
  int status;            /* once it has ended: as waitpid gives it */
} mq_reaper;

/* Returns an errno, or 0 once it has taken over the descriptors. It does not wait for the start. */
int mq_reaper_start(mq_reaper *self);

/* Waits until the reaper is gone. Shut the control socket first, unless it has ended. */
void mq_reaper_join(mq_reaper *self);

#endif
