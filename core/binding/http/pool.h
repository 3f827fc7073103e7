/* Transfers that run side by side and share connections. Nothing here waits: when `events` is
 * readable, call mq_pool_advance. */
#pragma once

#include "binding/http/address.h"

#include <curl/curl.h>
#include <locale.h>
#include <stdbool.h>

/* What the pool knows of a transfer. Begins as all zeros. */
typedef struct mq_pool_member {
  CURL *easy;
  bool has_ended;
  CURLcode result; /* once it has ended */
  bool has_news;
  struct mq_pool_member *next_with_news;
} mq_pool_member;

typedef struct {
  CURLM *multi;
  int events; /* an epoll set of `timer` and every socket that libcurl waits for */
  int timer;
  long running;
  long most_running;
  locale_t utf8;
  mq_pool_member *with_news;
  mq_reach reach; /* of the whole pool, since a connection is judged only when it is opened */
} mq_pool;

/* On a failure, sets errno. Close the pool either way, after its transfers. */
bool mq_pool_open(mq_pool *pool, mq_reach reach);
void mq_pool_close(mq_pool *pool);

bool mq_pool_add(mq_pool *pool, mq_pool_member *member);
void mq_pool_remove(mq_pool *pool, mq_pool_member *member);

/* Does the reading, writing and timing out that is due. */
void mq_pool_advance(mq_pool *pool);

/* Notes that whoever waits for a member should look at it. */
void mq_pool_announce(mq_pool *pool, mq_pool_member *member);

/* Ends a member, unless it has ended already, and announces that. */
void mq_pool_end(mq_pool *pool, mq_pool_member *member, CURLcode result);

/* Returns each member that has been announced, once, and then NULL. */
mq_pool_member *mq_pool_next_with_news(mq_pool *pool);
