/* Logs what is wrong with the database and beyond moonq's power to mend, each problem once. The
 * list is the one that `moonq doctor` prints: sql/functions/operating/database_problems.sql.
 * The same look logs the signals that tasks have left unread. */
#pragma once

#include "host/supervisor/log.h"
#include "pg/request.h"

typedef struct {
  mq_log *log;
  double look_at;
  double pause; /* between the last look and that one */
} mq_problems;

/* Adds a look for problems to the request, if one is due. Returns whether it did. */
bool mq_problems_look(mq_problems *self, mq_request *request);
