#include "host/supervisor/host.h"

enum { MOST_STARTING = 4, MOST_ALONE = 32, LARGEST_BATCH = 1 << 20, LARGEST_QUEUED = 8 << 10 };

/* A batch is short enough that others rarely stand idle for it. A quick job waits for a busy runner
 * about as long as a new one takes to start. */
static const double BATCH_TIME = 0.002, SPAWN_AFTER = 0.015, GIVE_BACK_AFTER = 0.25,
                    SPAWN_PAUSE = 0.5;

mq_load mq_dispatch_load(const mq_host *host) {
  mq_load load = {.waiting = host->ready.count};
  for (const mq_child *child = host->children; child; child = child->next) {
    int running = child->shared_type ? child->jobs.count - child->queued : child->jobs.count > 0;
    load.running += running;
    load.waiting += child->jobs.count - running;
  }
  return load;
}

void mq_dispatch_pause(mq_host *host) {
  host->spawn_at = mq_now() + SPAWN_PAUSE;
}

void mq_dispatch_give_back(mq_host *host) {
  for (mq_child *child = host->children; child; child = child->next) mq_child_revoke(child);
  while (host->ready.first)
    mq_record(host, mq_jobs_remove(&host->ready, host->ready.first), MQ_UNSTARTED);
}

static mq_type *shared_type_of(const mq_job *job) {
  return job->type->is_cooperative && !job->task.alone ? job->type : NULL;
}

static void spawn(mq_host *host, mq_type *shared_type) {
  if (!mq_host_is_due(host, host->spawn_at)) return;
  mq_child *child =
      mq_child_spawn(host, shared_type ? MQ_FRAME_SHARE : MQ_FRAME_SERVE, host->handlers);
  if (child)
    child->shared_type = shared_type;
  else
    mq_dispatch_pause(host);
}

static int count_children(const mq_host *host, const mq_type *shared_type, mq_child_state state) {
  int count = 0;
  for (const mq_child *child = host->children; child; child = child->next)
    count += child->role != MQ_FRAME_INSPECT && child->shared_type == shared_type &&
             child->state == state;
  return count;
}

/* The oldest come first, so that the others fall idle and are retired. */
static mq_child *find_runner(const mq_host *host, const mq_type *shared_type) {
  mq_child *child = host->children;
  while (child && !(child->state == MQ_SERVING && child->shared_type == shared_type &&
                    (shared_type || !child->jobs.first)))
    child = child->next;
  return child;
}

static bool may_be_batched(const mq_job *job) {
  return !job->task.careful && !job->type->is_cooperative && mq_type_is_quick(job->type);
}

/* Gives the runner this job and those that may follow it. Returns the first that it left. */
static mq_job *give_batch(mq_host *host, mq_child *child, mq_job *job) {
  double time = 0;
  bool goes_on = false;
  do {
    mq_job *next = job->next;
    time += job->type->pace;
    goes_on = may_be_batched(job) && next && may_be_batched(next) && time < BATCH_TIME;
    mq_child_give(child, mq_jobs_remove(&host->ready, job));
    job = next;
  } while (goes_on && child->jobs.bytes < LARGEST_BATCH);
  if (child->shared_type) mq_child_give_slot(child);
  return job;
}

/* Starts a runner for the nth job that found none, unless it is better off waiting. */
static void provide_for(mq_host *host, const mq_job *job, int nth, int running) {
  mq_type *shared_type = shared_type_of(job);
  int starting = count_children(host, shared_type, MQ_STARTING);
  bool is_quick = may_be_batched(job) && running > 0;
  if (starting >= (shared_type || is_quick ? 1 : nth) || starting >= MOST_STARTING) return;
  if (!is_quick || mq_host_is_due(host, job->since + SPAWN_AFTER)) spawn(host, shared_type);
}

/* The thousand tasks of a shared runner that died must not become a thousand processes. */
static bool must_wait_to_be_alone(const mq_host *host, const mq_job *job) {
  if (!job->type->is_cooperative || !job->task.alone) return false;
  int alone = 0;
  for (const mq_child *child = host->children; child; child = child->next)
    alone += !child->shared_type && child->jobs.first && child->jobs.first->type->is_cooperative;
  return alone >= MOST_ALONE;
}

/* A job that has no runner yet keeps a slot, so that none of lower priority takes it. */
static void fill_slots(mq_host *host) {
  int running = mq_dispatch_load(host).running;
  int unserved = 0;
  for (mq_job *job = host->ready.first; job && running + unserved < host->settings->concurrency;) {
    mq_child *child = find_runner(host, shared_type_of(job));
    if (must_wait_to_be_alone(host, job)) {
      job = job->next;
    } else if (child) {
      job = give_batch(host, child, job);
      running++;
    } else {
      if (++unserved <= MOST_STARTING) provide_for(host, job, unserved, running);
      if (unserved >= MOST_STARTING) break;
      job = job->next;
    }
  }
}

static bool is_stale(const mq_host *host, const mq_job *job) {
  return host->now - job->since >= GIVE_BACK_AFTER;
}

/* With every slot taken, the next jobs queue in their shared runner. It starts each as another
 * ends, without waiting for this process to hear of that. */
static void fill_queues(mq_host *host) {
  for (mq_job *job; (job = host->ready.first) && shared_type_of(job);) {
    mq_child *child = find_runner(host, job->type);
    if (!child || job->task.careful || job->bytes > LARGEST_QUEUED || is_stale(host, job) ||
        child->queued >= (child->jobs.count - child->queued) / 2)
      break;
    mq_child_give(child, mq_jobs_remove(&host->ready, job));
  }
}

/* Takes back a queue that is stuck, or is holding up a more urgent job. Returns the runner whose
 * queue is next in order, if any is left. */
static mq_child *review_queues(mq_host *host) {
  mq_child *first = NULL;
  for (mq_child *child = host->children; child; child = child->next) {
    const mq_job *next = host->ready.first;
    if (child->queued && (is_stale(host, child->first_queued) ||
                          (next && next->task.priority > child->jobs.last->task.priority)))
      mq_child_revoke(child);
    if (child->queued &&
        (!first || mq_task_compare(&child->first_queued->task, &first->first_queued->task) < 0))
      first = child;
  }
  return first;
}

/* Queued jobs come before the ready ones. */
static void serve_queues(mq_host *host) {
  for (mq_child *child; (child = review_queues(host)) &&
                        mq_dispatch_load(host).running < host->settings->concurrency;) {
    mq_child_give_slot(child);
    mq_child_send(child, &(mq_frame){.kind = MQ_FRAME_SLOTS});
  }
}

/* Prefetched jobs that find no slot would do better on another host. */
static void give_back_stale(mq_host *host) {
  int free_slots = host->settings->concurrency - mq_dispatch_load(host).running;
  for (mq_job *job = host->ready.first, *next; job; job = next) {
    next = job->next;
    if (free_slots-- > 0 || !is_stale(host, job)) continue;
    mq_record(host, mq_jobs_remove(&host->ready, job), MQ_UNSTARTED);
    host->claimer.streak = 0;
  }
  host->stale_at = host->now + GIVE_BACK_AFTER / 4;
}

void mq_dispatch_advance(mq_host *host) {
  if (!mq_host_is_serving(host)) return;
  serve_queues(host);
  if (host->ready.first) fill_slots(host);
  fill_queues(host);
  for (mq_child *child = host->children; child; child = child->next) mq_child_flush(child);
  if (host->ready.first && mq_host_is_due(host, host->stale_at)) give_back_stale(host);
  bool is_warm = false;
  for (const mq_child *child = host->children; child && !is_warm; child = child->next)
    is_warm = child->role != MQ_FRAME_INSPECT && child->state <= MQ_SERVING;
  mq_type *first = host->handlers->types;
  if (!is_warm) spawn(host, host->handlers->count == 1 && first->is_cooperative ? first : NULL);
}
