/* Tells the public internet's addresses from all others. */
#ifndef MOONQ_BINDING_HTTP_ADDRESS_H
#define MOONQ_BINDING_HTTP_ADDRESS_H

#include <stdbool.h>

/* Takes an IPv4 or IPv6 address as inet_ntop writes it. Any other text is not public. */
bool mq_address_is_public(const char *address);

#endif
