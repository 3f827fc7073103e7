#include "binding/http/address.h"

#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  uint8_t prefix[16];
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

static const range LINK_LOCAL_V4[] = {{{169, 254}, 16},
                                      {{100, 100, 100, 200}, 32}, /* Alibaba Cloud's metadata */
                                      {{0}, 0}};

static const range LINK_LOCAL_V6[] = {
    {{0xFE, 0x80}, 10},
    {{0xFD, 0x00, 0x0E, 0xC2}, 112},                    /* AWS's metadata and pod identities */
    {{0xFD, 0x20, 0x00, 0xCE, [14] = 0x02, 0x54}, 128}, /* Google Cloud's metadata */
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

static bool allows_v4(mq_reach reach, const uint8_t *address) {
  return !within(reach == MQ_REACH_PUBLIC ? PRIVATE_V4 : LINK_LOCAL_V4, address);
}

static bool allows_v6(mq_reach reach, const uint8_t *address) {
  if (within(V4_WITHIN_V6, address)) return allows_v4(reach, address + 12);
  if (reach != MQ_REACH_PUBLIC) return !within(LINK_LOCAL_V6, address);
  return within(GLOBAL_V6, address) && !within(PRIVATE_WITHIN_GLOBAL_V6, address);
}

bool mq_address_is_allowed(mq_reach reach, const char *address) {
  if (reach == MQ_REACH_ANY) return true;
  char without_zone[INET6_ADDRSTRLEN];
  (void)snprintf(without_zone, sizeof without_zone, "%.*s", (int)strcspn(address, "%"), address);
  uint8_t bytes[sizeof(struct in6_addr)];
  if (inet_pton(AF_INET, without_zone, bytes) == 1) return allows_v4(reach, bytes);
  if (inet_pton(AF_INET6, without_zone, bytes) == 1) return allows_v6(reach, bytes);
  return reach != MQ_REACH_PUBLIC;
}
