#include "binding/http/address.h"

#include <arpa/inet.h>
#include <stdint.h>
#include <string.h>

typedef struct {
  uint8_t prefix[12];
  int bits;
} range;

static const range PRIVATE_V4[] = {{{0}, 8},                 /* this host */
                                   {{10}, 8},                /* private */
                                   {{100, 64}, 10},          /* carrier-grade NAT */
                                   {{127}, 8},               /* loopback */
                                   {{168, 63, 129, 16}, 32}, /* Azure's host agent */
                                   {{169, 254}, 16},    /* link-local, with most clouds' metadata */
                                   {{172, 16}, 12},     /* private */
                                   {{192, 0, 0}, 24},   /* protocol assignments */
                                   {{192, 0, 2}, 24},   /* documentation */
                                   {{192, 88, 99}, 24}, /* 6to4 relays */
                                   {{192, 168}, 16},    /* private */
                                   {{198, 18}, 15},     /* benchmarks */
                                   {{198, 51, 100}, 24}, /* documentation */
                                   {{203, 0, 113}, 24},  /* documentation */
                                   {{224}, 3},           /* multicast, reserved and broadcast */
                                   {{0}, 0}};

static const range GLOBAL_V6[] = {{{0x20}, 3}, {{0}, 0}};

static const range PRIVATE_WITHIN_GLOBAL_V6[] = {
    {{0x20, 0x01}, 23},             /* protocol assignments, with Teredo */
    {{0x20, 0x01, 0x0D, 0xB8}, 32}, /* documentation */
    {{0x20, 0x02}, 16},             /* 6to4 */
    {{0x3F, 0xFF}, 20},             /* documentation */
    {{0}, 0}};

/* These lead to the IPv4 address in their last four bytes: mapped addresses, and NAT64. */
static const range V4_WITHIN_V6[] = {
    {{[10] = 0xFF, [11] = 0xFF}, 96}, {{0x00, 0x64, 0xFF, 0x9B}, 96}, {{0}, 0}};

/* A range of no bits ends the list. */
static bool within(const range *ranges, const uint8_t *address) {
  for (const range *r = ranges; r->bits; r++) {
    size_t whole = (size_t)r->bits / 8;
    int spare = r->bits % 8;
    if (memcmp(address, r->prefix, whole) != 0) continue;
    if (spare == 0 || (address[whole] ^ r->prefix[whole]) >> (8 - spare) == 0) return true;
  }
  return false;
}

bool mq_address_is_public(const char *address) {
  uint8_t bytes[sizeof(struct in6_addr)];
  if (inet_pton(AF_INET, address, bytes) == 1) return !within(PRIVATE_V4, bytes);
  if (inet_pton(AF_INET6, address, bytes) != 1) return false;
  if (within(V4_WITHIN_V6, bytes)) return !within(PRIVATE_V4, bytes + 12);
  return within(GLOBAL_V6, bytes) && !within(PRIVATE_WITHIN_GLOBAL_V6, bytes);
}
