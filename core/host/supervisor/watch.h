/* Enforces each task's timeout and memory limit, and stops the tasks that must not go on. */
#ifndef MOONQ_HOST_SUPERVISOR_WATCH_H
#define MOONQ_HOST_SUPERVISOR_WATCH_H

#include "queue/outcome.h"

typedef struct mq_host mq_host;

void mq_watch_advance(mq_host *host);

/* Asks for the next look, once the runners have been given their jobs. */
void mq_watch_schedule(mq_host *host);

/* Stops the tasks whose ids are the items of a binary array. */
void mq_watch_cancel(mq_host *host, mq_slice ids);

/* Kills every runner. What had started gets the verdict, and the rest is given back. */
void mq_watch_stop_all(mq_host *host, mq_verdict verdict);

#endif
