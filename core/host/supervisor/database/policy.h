/* The claim policy: how many tasks a host asks for, of which types, and when. */
#pragma once

#include "host/supervisor/handlers.h"
#include "queue/claim.h"

/* What a host has in hand. */
typedef struct {
  const mq_handlers *handlers;
  int concurrency;
  int running;
  int waiting; /* claimed, and not started */
  size_t ready_bytes;
  int unwritten; /* outcomes */
  size_t unwritten_bytes;
  int quick_streak; /* this and the next are as in mq_pool */
  double quick_duration;
  const mq_type *batch_type; /* of a batch that more due tasks may fill, or NULL */
  int batch_room;
} mq_load;

typedef struct {
  mq_claim claim;  /* to make now, unless it wants none. The caller frees its types */
  double again_at; /* otherwise, when one falls due if nothing else changes */
} mq_plan;

/* A pure function: it reads only its arguments, and changes none. */
mq_plan mq_plan_claim(const mq_load *load, const mq_claimer *claimer, double poll, double now);

/* Whether the host holds so many outcomes, or such large tasks, that it claims no more. */
bool mq_is_clogged(const mq_load *load);
