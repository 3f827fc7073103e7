/* Loads the handlers, at the start and on SIGHUP: an inspector reads them, the database takes their
 * declarations, and only then do they replace the ones that are serving. */
#ifndef MOONQ_HOST_SUPERVISOR_LOADER_H
#define MOONQ_HOST_SUPERVISOR_LOADER_H

#include "host/supervisor/child.h"

typedef struct {
  bool is_wanted;
  mq_child *inspector;
  bool has_answered;
  mq_handlers *candidate; /* inspected, and not yet declared */
} mq_loader;

void mq_loader_advance(mq_host *host);

/* Sends the candidate's declarations on the claimer's link, which must be free. */
void mq_loader_declare(mq_host *host);

bool mq_loader_heard(mq_child *inspector, const mq_frame *frame);
void mq_loader_exited(mq_child *inspector, mq_slice ending, mq_slice traceback);

#endif
