// Calls with known arguments, results and callers.
// cc: -O2
#include "scenarios.h"
#include <setjmp.h>

static volatile long sink;
static jmp_buf escape;

PROBED void six(long a, const char *b, long c, long d, long e, long f) { sink = a + *b + c + d + e + f; }

PROBED void from_one(void) { REPEAT(3) six(-1, "one", 3, 4, 5, 1L << 40); }
PROBED void from_two(void) { REPEAT(5) six(2, "two", 30, 40, 50, 60); }

SCENARIO(callers) {
  from_one();
  from_two();
}

PROBED long doubled(long x) { return 2 * x; }
PROBED long by_tail_call(long x) { return doubled(x + 100); }

PROBED long recursive(long depth) {
  if (depth == 0) return 0;
  sink = recursive(depth - 1);
  return sink + 10;
}

PROBED long maybe_escapes(long does) {
  if (does) longjmp(escape, 1);
  return 9;
}

PROBED long naps(long ms) {
  usleep(ms * 1000);
  return ms;
}

SCENARIO(returns) {
  REPEAT(3) CHECK(doubled(1) == 2);
  REPEAT(4) CHECK(by_tail_call(1) == 202);
  CHECK(recursive(2) == 20);
  if (setjmp(escape) == 0) maybe_escapes(1);
  CHECK(maybe_escapes(0) == 9);
  REPEAT(2) naps(20);
}
