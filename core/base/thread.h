/* Background threads, which take no signals: those belong to the program's own. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* The caller joins `*thread`; given NULL, the thread is detached. Returns 0 or an errno. */
static inline int mq_start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
  sigset_t all;
  sigset_t before;
  pthread_t detached;
  pthread_attr_t settings;
  pthread_attr_init(&settings);
  pthread_attr_setstacksize(&settings, 2 << 20); /* musl would give it only 128 kB */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int problem = pthread_create(thread ? thread : &detached, &settings, body, argument);
  pthread_attr_destroy(&settings);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return problem || thread ? problem : pthread_detach(detached);
}
