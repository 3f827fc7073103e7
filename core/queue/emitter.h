/* Writes the output of all of a host's tasks together, one write at a time. A value is kept until
 * the database has it, and is safe to send twice: see sql/functions/lifecycle/output.sql.
 *
 * A task's outcome waits in the recorder until its own output is written, and for no other's. A
 * write has a limited size, so it may take several to make a round of the tasks. After a failure
 * they get smaller, until a task that is at fault stands alone. */
#pragma once

#include "queue/recorder.h"

typedef struct {
  mq_recorder *recorder;
  bool has_output; /* some task may have; the driver sets it */
  bool is_awaited; /* a handler or an outcome waits for some; the driver sets it */
  bool is_in_round;
  uint32_t round;
  int writing;    /* how many tasks are in the write that awaits its reply */
  int batch_size; /* the most that the next may have, or 0 for any number */
  double due_at;
  double hurried_at; /* takes the place of `due_at` while some is awaited */
  char problem[256]; /* that a task's output has met by itself; for the driver to clear */
} mq_emitter;

bool mq_emitter_is_due(const mq_emitter *self, mq_alarm *alarm);

/* Adds the next write, if one is due. Returns whether it did. Unless it `may_be_slow`, the write
 * has little time. */
bool mq_emitter_write(mq_emitter *self, bool may_be_slow, mq_alarm *alarm, mq_request *request);
