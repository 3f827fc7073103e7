/* Gives ready jobs to runners, and starts runners when they are needed. */
#ifndef MOONQ_HOST_SUPERVISOR_DISPATCH_H
#define MOONQ_HOST_SUPERVISOR_DISPATCH_H

typedef struct mq_host mq_host;

typedef struct {
  int running; /* the slots in use */
  int waiting; /* the claimed jobs that are ready, or behind another in a runner */
} mq_load;

mq_load mq_dispatch_load(const mq_host *host);

void mq_dispatch_advance(mq_host *host);

/* Starts no runner for a while, after one has failed to. */
void mq_dispatch_pause(mq_host *host);

/* Returns every job that has not started to the database, at no cost. */
void mq_dispatch_give_back(mq_host *host);

#endif
