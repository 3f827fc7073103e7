/* What glibc has, and musl lacks. */
#pragma once

#include <errno.h>
#include <malloc.h>
#include <unistd.h>

#ifndef __GLIBC__

#define TEMP_FAILURE_RETRY(call)                                                                   \
  __extension__({                                                                                  \
    long result;                                                                                   \
    do result = (long)(call);                                                                      \
    while (result == -1 && errno == EINTR);                                                        \
    result;                                                                                        \
  })

/* musl's allocator has no settings, and gives free memory back without being asked. */
#define mallopt(setting, value) ((void)0)
#define malloc_trim(kept) ((void)0)

#endif
