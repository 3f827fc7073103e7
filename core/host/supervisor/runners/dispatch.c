#include "host/supervisor/runners/dispatch.h"

enum { MOST_STARTING = 4, MOST_ALONE = 32, LARGEST_GROUP = 1 << 20, LARGEST_QUEUED = 8 << 10 };

/* Quick tasks go to a runner in a group, which is short enough that others rarely stand idle for
 * it. A quick task waits for a busy runner about as long as a new one takes to start. */
static const double GROUP_TIME = 0.002, SPAWN_AFTER = 0.015, GIVE_BACK_AFTER = 0.25;

/* Seconds, well over what a new runner takes to start. */
static const double NO_RUNNER_AFTER = 1;

static mq_type *shared_type_of(const mq_task *task) {
  return task->type->is_cooperative && !task->row.alone ? task->type : NULL;
}

static void spawn(mq_pool *pool, mq_type *shared_type) {
  if (mq_is_due(pool->alarm, pool->spawn_at)) mq_pool_spawn(pool, shared_type);
}

static int count_runners(const mq_pool *pool, const mq_type *shared_type, mq_runner_state state) {
  int count = 0;
  for (const mq_runner *runner = pool->runners; runner; runner = runner->next)
    count += !runner->is_inspector && runner->shared_type == shared_type && runner->state == state;
  return count;
}

/* The oldest come first, so that the others fall idle and are retired. */
static mq_runner *find_runner(const mq_pool *pool, const mq_type *shared_type) {
  mq_runner *runner = pool->runners;
  while (runner && !(runner->state == MQ_SERVING && runner->shared_type == shared_type &&
                     (shared_type || !runner->tasks.first)))
    runner = runner->next;
  return runner;
}

static bool may_be_grouped(const mq_task *task) {
  return !task->row.no_prefetch && !task->type->is_cooperative && mq_type_is_quick(task->type);
}

/* Gives the runner this task and those that may follow it. Returns the first that it left. */
static mq_task *give_group(mq_runner *runner, mq_task *task) {
  double time = 0;
  bool goes_on = false;
  do {
    mq_task *next = task->next;
    time += task->type->duration;
    goes_on = may_be_grouped(task) && next && may_be_grouped(next) && time < GROUP_TIME;
    mq_runner_assign(runner, task);
    task = next;
  } while (goes_on && runner->tasks.bytes < LARGEST_GROUP);
  if (runner->shared_type) mq_runner_give_slot(runner);
  return task;
}

/* Starts a runner for the nth task that found none, unless it is better off waiting. */
static void provide_for(mq_pool *pool, const mq_task *task, int nth, int running) {
  mq_type *shared_type = shared_type_of(task);
  int starting = count_runners(pool, shared_type, MQ_STARTING);
  bool is_quick = may_be_grouped(task) && running > 0;
  if (starting >= (shared_type || is_quick ? 1 : nth) || starting >= MOST_STARTING) return;
  if (!is_quick || mq_is_due(pool->alarm, task->since + SPAWN_AFTER)) spawn(pool, shared_type);
}

/* The thousand tasks of a shared runner that died must not become a thousand processes. */
static bool must_wait_to_be_alone(const mq_pool *pool, const mq_task *task) {
  if (!task->type->is_cooperative || !task->row.alone) return false;
  int alone = 0;
  for (const mq_runner *runner = pool->runners; runner; runner = runner->next)
    alone +=
        !runner->shared_type && runner->tasks.first && runner->tasks.first->type->is_cooperative;
  return alone >= MOST_ALONE;
}

/* A task that has no runner yet keeps a slot, so that none of lower priority takes it. */
static void fill_slots(mq_pool *pool) {
  int running = mq_pool_count(pool).running;
  int unserved = 0;
  for (mq_task *task = pool->ready.first;
       task && running + unserved < pool->settings->concurrency;) {
    mq_runner *runner = find_runner(pool, shared_type_of(task));
    if (must_wait_to_be_alone(pool, task)) {
      task = task->next;
    } else if (runner) {
      task = give_group(runner, task);
      running++;
    } else {
      if (++unserved <= MOST_STARTING) provide_for(pool, task, unserved, running);
      if (unserved >= MOST_STARTING) break;
      task = task->next;
    }
  }
}

static bool is_stale(const mq_pool *pool, const mq_task *task) {
  return pool->alarm->now - task->since >= GIVE_BACK_AFTER;
}

/* With every slot taken, the next tasks queue in their shared runner. It starts each as another
 * ends, without waiting for this process to hear of that. */
static void fill_queues(mq_pool *pool) {
  for (mq_task *task; (task = pool->ready.first) && shared_type_of(task);) {
    mq_runner *runner = find_runner(pool, task->type);
    if (!runner || task->row.no_prefetch || task->bytes > LARGEST_QUEUED || is_stale(pool, task) ||
        runner->queued >= (runner->tasks.count - runner->queued) / 2)
      break;
    mq_runner_assign(runner, task);
  }
}

/* Revokes a queue that is stuck, or is delaying a more urgent task. Returns the runner whose
 * queue is next in order, if any is left. */
static mq_runner *review_queues(mq_pool *pool) {
  mq_runner *first = NULL;
  for (mq_runner *runner = pool->runners; runner; runner = runner->next) {
    const mq_task *next = pool->ready.first;
    if (runner->queued && (is_stale(pool, runner->first_queued) ||
                           (next && next->row.priority > runner->tasks.last->row.priority)))
      mq_pool_revoke(pool, runner);
    if (runner->queued && (!first || mq_task_precedes(runner->first_queued, first->first_queued)))
      first = runner;
  }
  return first;
}

/* Queued tasks come before the ready ones. */
static void serve_queues(mq_pool *pool) {
  for (mq_runner *runner; (runner = review_queues(pool)) &&
                          mq_pool_count(pool).running < pool->settings->concurrency;) {
    mq_runner_give_slot(runner);
    mq_process_send(runner->process, &(mq_frame){.kind = MQ_FRAME_SLOTS});
  }
}

/* A task can have a slot and yet no runner, as when processes are scarce. If it stayed, a lost host
 * would cost it its last attempt, or its start would come long after a rate had counted it. */
static bool must_not_wait(const mq_pool *pool, const mq_task *task) {
  bool is_limited = task->batch ? task->batch->is_limited : task->row.is_limited;
  return (is_limited || task->row.attempt >= task->row.max_attempts) &&
         pool->alarm->now - task->since >= NO_RUNNER_AFTER;
}

/* Prefetched tasks that find no slot would do better on another host. The half of a split batch
 * stays, or it would be claimed into a whole one again. */
static void give_back_stale(mq_pool *pool) {
  int free_slots = pool->settings->concurrency - mq_pool_count(pool).running;
  for (mq_task *task = pool->ready.first, *next; task; task = next) {
    next = task->next;
    bool goes_back = free_slots-- > 0 ? must_not_wait(pool, task) : is_stale(pool, task);
    if (!goes_back || (task->batch && task->batch->is_rerun)) continue;
    mq_pool_end(pool, task, MQ_UNSTARTED);
    pool->quick_streak = 0;
  }
  pool->stale_at = pool->alarm->now + GIVE_BACK_AFTER / 4;
}

void mq_dispatch_advance(mq_pool *pool) {
  mq_batch_advance(&pool->filling, &pool->ready, &pool->ended, pool->alarm, !pool->settings->drain);
  serve_queues(pool);
  if (pool->ready.first) fill_slots(pool);
  fill_queues(pool);
  for (mq_runner *runner = pool->runners; runner; runner = runner->next)
    mq_process_flush(runner->process);
  if (pool->ready.first && mq_is_due(pool->alarm, pool->stale_at)) give_back_stale(pool);
  bool is_warm = false;
  for (const mq_runner *runner = pool->runners; runner && !is_warm; runner = runner->next)
    is_warm = !runner->is_inspector && runner->state <= MQ_SERVING;
  mq_type *first = pool->handlers->types;
  if (!is_warm) spawn(pool, pool->handlers->count == 1 && first->is_cooperative ? first : NULL);
}
