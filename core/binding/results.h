/* Turns the database's answers into Lua values. The caller keeps what it passes in. */
#ifndef MOONQ_BINDING_RESULTS_H
#define MOONQ_BINDING_RESULTS_H

#include "queue/task.h"

#include <lua.h>

/* Pushes the rows of a result in text, and then a table from column names to type oids. Booleans,
 * integers and floats are converted; everything else stays text. */
void mq_push_rows(lua_State *L, const PGresult *result);

/* Pushes { id, type, queue, payload (JSON text), attempt, max_attempts, scheduled_at }. */
void mq_push_task(lua_State *L, const mq_task *task);

/* Pushes { more, next_due_in, levels }, with the claimed tasks in order as its items. Without
 * `levels`, the next claim has to survey. */
void mq_push_claimed(lua_State *L, const PGresult *result);

#endif
