/* Fires one tracepoint whose field has the name of a context. Then it says so, and waits for the end of its input. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "reaper.h"

#include <unistd.h>

int main(void) {
  char byte;
  lttng_ust_tracepoint(reaper, reaped, 1);
  return write(1, "fired\n", 6) < 0 || read(0, &byte, 1) < 0;
}
