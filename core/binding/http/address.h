/* Judges the addresses that a request may connect to. */
#pragma once

#include <stdbool.h>

typedef enum {
  MQ_REACH_ANY,
  MQ_REACH_NOT_LINK_LOCAL, /* nor the few other addresses at which a cloud hands out credentials */
  MQ_REACH_PUBLIC
} mq_reach;

/* Takes an IPv4 or IPv6 address as getnameinfo writes it. Any other text is neither public nor
 * link-local. */
bool mq_address_is_allowed(mq_reach reach, const char *address);
