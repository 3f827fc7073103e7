/* The pauses between periodic checks, which are too long for a spec to sit through. */
#pragma once

#include <stdlib.h>

/* `seconds`, divided by the number in MOONQ_TEST_SPEEDUP. That variable is for the specs alone.
 * Use this only where looking sooner does no harm, and never for a deadline. */
static inline double mq_interval(double seconds) {
  const char *text = getenv("MOONQ_TEST_SPEEDUP");
  double speedup = text ? strtod(text, NULL) : 1;
  return speedup > 1 ? seconds / speedup : seconds;
}
