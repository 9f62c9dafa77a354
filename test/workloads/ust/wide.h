#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER wide
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "wide.h"

#if !defined(WIDE_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define WIDE_H
#include <lttng/tracepoint.h>

#define TEN(each, tens) \
  each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) \
  each(tens##5) each(tens##6) each(tens##7) each(tens##8) each(tens##9)
#define HUNDRED(each) \
  TEN(each, e0) TEN(each, e1) TEN(each, e2) TEN(each, e3) TEN(each, e4) \
  TEN(each, e5) TEN(each, e6) TEN(each, e7) TEN(each, e8) TEN(each, e9)
#define DECLARE(name) LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(wide, step, wide, name, LTTNG_UST_TP_ARGS(int, i))

LTTNG_UST_TRACEPOINT_EVENT_CLASS(wide, step, LTTNG_UST_TP_ARGS(int, i), LTTNG_UST_TP_FIELDS(
  lttng_ust_field_integer(int, id, i)))
HUNDRED(DECLARE)
#endif

#include <lttng/tracepoint-event.h>
