/* A list whose items hold their own links. The names are those of <sys/queue.h>, which musl lacks.
 */
#pragma once

#include <stddef.h>

#define LIST_HEAD(name, type)                                                                      \
  struct name {                                                                                    \
    struct type *first;                                                                            \
  }

/* `place` is the pointer that points to the item: the list's `first`, or another item's `next`. */
#define LIST_ENTRY(type)                                                                           \
  struct {                                                                                         \
    struct type *next;                                                                             \
    struct type **place;                                                                           \
  }

#define LIST_FIRST(list) ((list)->first)
#define LIST_EMPTY(list) ((list)->first == NULL)
#define LIST_NEXT(item, links) ((item)->links.next)

#define LIST_INSERT_HEAD(list, item, links)                                                        \
  do {                                                                                             \
    (item)->links.next = (list)->first;                                                            \
    (item)->links.place = &(list)->first;                                                          \
    if ((list)->first) (list)->first->links.place = &(item)->links.next;                           \
    (list)->first = (item);                                                                        \
  } while (0)

#define LIST_REMOVE(item, links)                                                                   \
  do {                                                                                             \
    *(item)->links.place = (item)->links.next;                                                     \
    if ((item)->links.next) (item)->links.next->links.place = (item)->links.place;                 \
  } while (0)
