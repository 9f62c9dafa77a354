/* Has 100 tracepoints, and fires wide:eNN NN + 1 times. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "wide.h"

#define FIRE(name) \
  count++; \
  for (int i = 0; i < count; i++) lttng_ust_tracepoint(wide, name, i);

int main(void) {
  int count = 0;
  HUNDRED(FIRE)
  return 0;
}
