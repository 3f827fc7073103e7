#include "binding/http/pool.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 256, SPARE_CONNECTIONS = 32 };

/* Returning an error would make libcurl end every transfer, so a socket that can't be watched is
 * left to time out. */
static int watch_socket(CURL *easy, curl_socket_t fd, int wanted, void *data, void *unused) {
  (void)easy, (void)unused;
  const mq_pool *pool = data;
  struct epoll_event event = {.events = (wanted & CURL_POLL_IN ? EPOLLIN : 0) |
                                        (wanted & CURL_POLL_OUT ? EPOLLOUT : 0),
                              .data.fd = fd};
  if (wanted == CURL_POLL_REMOVE)
    epoll_ctl(pool->events, EPOLL_CTL_DEL, fd, NULL);
  else if (epoll_ctl(pool->events, EPOLL_CTL_ADD, fd, &event) != 0)
    epoll_ctl(pool->events, EPOLL_CTL_MOD, fd, &event);
  return 0;
}

/* A time of zero would stop the timer, hence the extra nanosecond. */
static int set_timer(CURLM *multi, long milliseconds, void *data) {
  (void)multi;
  const mq_pool *pool = data;
  struct itimerspec when = {0};
  if (milliseconds >= 0)
    when.it_value = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000 + 1};
  return timerfd_settime(pool->timer, 0, &when, NULL);
}

bool mq_pool_open(mq_pool *pool, mq_reach reach) {
  *pool = (mq_pool){.events = epoll_create1(EPOLL_CLOEXEC),
                    .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                    .utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0),
                    .reach = reach};
  if (pool->events < 0 || pool->timer < 0) return false;
  struct epoll_event event = {.events = EPOLLIN, .data.fd = pool->timer};
  if (epoll_ctl(pool->events, EPOLL_CTL_ADD, pool->timer, &event) != 0) return false;
  pool->multi = curl_multi_init();
  if (!pool->multi) return false;
  curl_multi_setopt(pool->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
  curl_multi_setopt(pool->multi, CURLMOPT_SOCKETDATA, pool);
  curl_multi_setopt(pool->multi, CURLMOPT_TIMERFUNCTION, set_timer);
  curl_multi_setopt(pool->multi, CURLMOPT_TIMERDATA, pool);
  return true;
}

void mq_pool_close(mq_pool *pool) {
  if (pool->multi) curl_multi_cleanup(pool->multi);
  if (pool->utf8) freelocale(pool->utf8);
  if (pool->events >= 0) close(pool->events);
  if (pool->timer >= 0) close(pool->timer);
  *pool = (mq_pool){.events = -1, .timer = -1};
}

/* By default libcurl closes connections as a burst ends, just before the next one wants them. */
bool mq_pool_add(mq_pool *pool, mq_pool_member *member) {
  if (curl_easy_setopt(member->easy, CURLOPT_PRIVATE, member) != CURLE_OK) return false;
  if (curl_multi_add_handle(pool->multi, member->easy) != CURLM_OK) return false;
  if (++pool->running > pool->most_running) {
    pool->most_running = pool->running;
    curl_multi_setopt(pool->multi, CURLMOPT_MAXCONNECTS, pool->running + SPARE_CONNECTIONS);
  }
  return true;
}

void mq_pool_remove(mq_pool *pool, mq_pool_member *member) {
  /* This may still call the member's callbacks, which announce it, so it comes first. */
  curl_multi_remove_handle(pool->multi, member->easy);
  pool->running--;
  if (!member->has_news) return;
  mq_pool_member **link = &pool->with_news;
  while (*link != member) link = &(*link)->next_with_news;
  *link = member->next_with_news;
}

void mq_pool_announce(mq_pool *pool, mq_pool_member *member) {
  if (member->has_news) return;
  member->has_news = true;
  member->next_with_news = pool->with_news;
  pool->with_news = member;
}

void mq_pool_end(mq_pool *pool, mq_pool_member *member, CURLcode result) {
  if (member->has_ended) return;
  member->has_ended = true;
  member->result = result;
  mq_pool_announce(pool, member);
}

mq_pool_member *mq_pool_next_with_news(mq_pool *pool) {
  mq_pool_member *member = pool->with_news;
  if (!member) return NULL;
  pool->with_news = member->next_with_news;
  member->has_news = false;
  return member;
}

static void collect_ended(mq_pool *pool) {
  int left = 0;
  for (const CURLMsg *message; (message = curl_multi_info_read(pool->multi, &left));) {
    char *member = NULL;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &member);
    mq_pool_end(pool, (mq_pool_member *)member, message->data.result);
  }
}

static int readiness(uint32_t events) {
  return (events & (EPOLLIN | EPOLLHUP) ? CURL_CSELECT_IN : 0) |
         (events & EPOLLOUT ? CURL_CSELECT_OUT : 0) | (events & EPOLLERR ? CURL_CSELECT_ERR : 0);
}

/* libcurl reads an international host name in the thread's locale, which in Lua is ASCII. */
void mq_pool_advance(mq_pool *pool) {
  locale_t before = uselocale(pool->utf8);
  struct epoll_event ready[EVENTS_AT_ONCE];
  int count = epoll_wait(pool->events, ready, EVENTS_AT_ONCE, 0);
  for (int i = 0; i < count; i++) {
    int running = 0;
    if (ready[i].data.fd == pool->timer) {
      set_timer(pool->multi, -1, pool);
      curl_multi_socket_action(pool->multi, CURL_SOCKET_TIMEOUT, 0, &running);
    } else {
      curl_multi_socket_action(pool->multi, ready[i].data.fd, readiness(ready[i].events), &running);
    }
  }
  uselocale(before);
  collect_ended(pool);
}
