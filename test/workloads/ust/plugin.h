/* PLUGIN is the provider's name, given to the compiler. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER PLUGIN
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "plugin.h"

#if !defined(PLUGIN_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define PLUGIN_H
#include <lttng/tracepoint.h>

#define PLUGIN_EVENT(provider, name, field) \
  LTTNG_UST_TRACEPOINT_EVENT(provider, name, LTTNG_UST_TP_ARGS(int, i), LTTNG_UST_TP_FIELDS( \
    lttng_ust_field_integer(int, id, i) \
    lttng_ust_field_string(field, "text")))

PLUGIN_EVENT(PLUGIN, open, file)
PLUGIN_EVENT(PLUGIN, close, reason)
#endif

#include <lttng/tracepoint-event.h>
