/* Puts a transfer's failure into words. */
#pragma once

#include "binding/http/transfer.h"

#include <lua.h>

/* Pushes nil, a message, a reason and the status if one came. Returns how many values that was. */
int mq_push_http_failure(lua_State *L, const mq_transfer *transfer);

/* Pushes the message for an address that `reach` doesn't allow. */
void mq_push_refusal(lua_State *L, mq_reach reach, const char *address);
