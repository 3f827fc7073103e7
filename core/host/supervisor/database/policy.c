#include "host/supervisor/database/policy.h"

enum { LARGEST_CLAIM = 2000, MOST_UNWRITTEN = 3 * LARGEST_CLAIM, MOST_BYTES = 16 << 20 };

/* Seconds of work to prefetch for each slot. That starts small, and grows with the streak. */
static const double PREFETCH_TIME = 0.05, PREFETCH_GROWTH = 8;

/* The server copies a reply many times over, which is cheap only while it fits in the cache. */
static const double REPLY_BYTES = 384 << 10;

/* The first task of a claim waits for its last, so free slots are filled this many at a time. */
static const double SMALL_CLAIM = 128;

/* Seconds: a task that takes far less than a claim, and how long a claim waits for such tasks. */
static const double INSTANT = 0.0002, GATHER = 0.002;

bool mq_is_clogged(const mq_load *load) {
  return load->unwritten > MOST_UNWRITTEN || load->unwritten_bytes > MOST_BYTES ||
         load->ready_bytes > MOST_BYTES;
}

/* A more urgent task would wait behind the prefetched ones, so few are kept while one may come. */
static double prefetch_size(const mq_load *load, bool expects_urgent) {
  double size = load->concurrency * fmax(PREFETCH_TIME / fmax(load->quick_duration, 1e-6), 1);
  size = fmin(fmin(size, PREFETCH_GROWTH * load->quick_streak), 2 * LARGEST_CLAIM);
  return expects_urgent ? fmin(size, load->concurrency) : size;
}

/* A prefetch that is still half full is left alone, if it could also fill nearly every slot at
 * once: tasks that start together tend to end together. */
static int claim_size(const mq_load *load, const mq_claimer *claimer, int slots, double now) {
  if (mq_is_clogged(load)) return 0;
  double prefetch = prefetch_size(load, now < claimer->urgent_until);
  double room = load->concurrency + prefetch - load->running - load->waiting;
  bool has_enough = room < prefetch / 2 && load->waiting >= load->concurrency * 7 / 8;
  if (slots == 0 && (claimer->needs_slot || has_enough || room < 1)) return 0;
  room = fmax(fmin(room, REPLY_BYTES / fmax(claimer->task_bytes, 1)), slots);
  return (int)fmin(room, fmin(SMALL_CLAIM + PREFETCH_GROWTH * load->quick_streak, LARGEST_CLAIM));
}

/* Tasks that can't be prefetched would come in two claims that each fill half of the slots. If they
 * end at once, it is quicker to let them, and fill all the slots with one claim. */
static double next_claim_at(const mq_load *load, const mq_claimer *claimer, int slots,
                            double poll) {
  if (!claimer->has_more) return fmin(claimer->wake_at, claimer->claimed_at + poll);
  bool will_free_more = slots > 0 && slots < load->concurrency && load->quick_streak > 0 &&
                        load->quick_duration < INSTANT;
  return claimer->claimed_at + (will_free_more ? GATHER : 0);
}

/* A batch's first task had a slot and its place in the order. The others share both. */
static mq_plan plan_top_up(const mq_load *load) {
  int wanted = (int)fmin(load->batch_room, LARGEST_CLAIM);
  mq_claim claim = {.slots = wanted,
                    .wanted = wanted,
                    .top_up_type = mq_buffer_slice(&load->batch_type->name),
                    .top_up_attempts = load->batch_type->max_attempts};
  return (mq_plan){claim, MQ_NEVER};
}

mq_plan mq_plan_claim(const mq_load *load, const mq_claimer *claimer, double poll, double now) {
  if (load->batch_type) return plan_top_up(load);
  int slots = (int)fmin(fmax(load->concurrency - load->running - load->waiting, 0), LARGEST_CLAIM);
  int wanted = claim_size(load, claimer, slots, now);
  if (wanted == 0) return (mq_plan){.again_at = MQ_NEVER};
  double claim_at = next_claim_at(load, claimer, slots, poll);
  if (claim_at > now) return (mq_plan){.again_at = claim_at};

  mq_plan plan = {{.slots = slots, .wanted = wanted}, MQ_NEVER};
  mq_array_begin(&plan.claim.prefetch_types, MQ_TEXT);
  for (const mq_type *type = load->handlers->types;
       type < load->handlers->types + load->handlers->count; type++)
    if (mq_type_is_quick(type))
      mq_array_add(&plan.claim.prefetch_types, mq_buffer_slice(&type->name));
  return plan;
}
