#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER reaper
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "reaper.h"

#if !defined(REAPER_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define REAPER_H
#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(reaper, reaped, LTTNG_UST_TP_ARGS(int, child), LTTNG_UST_TP_FIELDS(
  lttng_ust_field_integer(int, pid, child)))
#endif

#include <lttng/tracepoint-event.h>
