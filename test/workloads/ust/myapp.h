#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER myapp
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "myapp.h"

#if !defined(MYAPP_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define MYAPP_H
#include <arpa/inet.h>
#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_ENUM(myapp, outcome, LTTNG_UST_TP_ENUM_VALUES(
  lttng_ust_field_enum_value("served", 0)
  lttng_ust_field_enum_value("refused", 1)))

LTTNG_UST_TRACEPOINT_EVENT(myapp, request_start, LTTNG_UST_TP_ARGS(int, i, const char *, path), LTTNG_UST_TP_FIELDS(
  lttng_ust_field_integer(int, id, i)
  lttng_ust_field_string(path, path)))

LTTNG_UST_TRACEPOINT_EVENT(myapp, request_end, LTTNG_UST_TP_ARGS(int, i), LTTNG_UST_TP_FIELDS(
  lttng_ust_field_integer(int, id, i)
  lttng_ust_field_integer(unsigned, ms, i % 200)
  lttng_ust_field_integer(uint64_t, size, i % 2 ? UINT64_MAX - 1 : 7)
  lttng_ust_field_integer(int8_t, delta, -(i % 3))
  lttng_ust_field_enum(myapp, outcome, int, outcome, i % 4 == 0)
  lttng_ust_field_sequence_text(char, verb, "GETTING", size_t, i % 5 ? 3 : 7)
  lttng_ust_field_integer_network(uint16_t, port, htons(80))
  lttng_ust_field_float(double, load, i / 2.0)))

LTTNG_UST_TRACEPOINT_EVENT(myapp, tick, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())
LTTNG_UST_TRACEPOINT_EVENT(myapp, never, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())
#endif

#include <lttng/tracepoint-event.h>
