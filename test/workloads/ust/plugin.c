/* A library with a provider of its own. plugin_fire(N) fires N of open and 2 N of close. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "plugin.h"

#define FIRE(provider, name, i) lttng_ust_tracepoint(provider, name, i)

void plugin_fire(long count) {
  for (long i = 0; i < count; i++) {
    FIRE(PLUGIN, open, i);
    FIRE(PLUGIN, close, i);
    FIRE(PLUGIN, close, i);
  }
}
