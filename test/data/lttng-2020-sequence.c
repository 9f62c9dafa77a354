// Prints the requests with which a C program counts on the LTTng ABI of 2020, one a line: number, then bytes.
// test/unit/lttng-abi.test.js writes lttng-2020.h from the measured layouts.
#include <stdio.h>
#include <string.h>
#include "lttng-2020.h"

static void print_request(unsigned number, const void *argument, size_t size) {
  printf("%08x ", number);
  for (size_t i = 0; i < size; i++) printf("%02x", ((const unsigned char *)argument)[i]);
  printf("\n");
}

#define SEND(request, argument) print_request(request, &argument, sizeof argument)
#define SEND_BARE(request) print_request(request, NULL, 0)

static struct tracer_version version;
static struct tracer_abi_version abi_version;
static struct counter_conf conf;
static struct event_notifier on_tracepoint, on_kprobe;
static struct counter_read reading;
static struct counter_aggregate sum;
static struct counter_clear clearing;

int main(void) {
  SEND(TRACER_VERSION, version);
  SEND(TRACER_ABI_VERSION, abi_version);
  SEND_BARE(EVENT_NOTIFIER_GROUP_CREATE);

  conf.arithmetic = COUNTER_ARITHMETIC_MODULAR;
  conf.bitness = COUNTER_BITNESS_64;
  conf.number_dimensions = 1;
  conf.dimensions[0].size = 64;
  SEND(COUNTER, conf);

  strcpy((char *)on_tracepoint.event.name, "sched_switch");
  on_tracepoint.event.instrumentation = TRACEPOINT;
  on_tracepoint.event.token = on_tracepoint.error_counter_index = 7;
  SEND(EVENT_NOTIFIER_CREATE, on_tracepoint);

  strcpy((char *)on_kprobe.event.name, "vfs_read");
  strcpy((char *)on_kprobe.event.u.kprobe.symbol_name, "vfs_read");
  on_kprobe.event.u.kprobe.offset = 5;
  on_kprobe.event.instrumentation = KPROBE;
  on_kprobe.event.token = on_kprobe.error_counter_index = 63;
  SEND(EVENT_NOTIFIER_CREATE, on_kprobe);
  SEND_BARE(ENABLE);
  SEND_BARE(ENABLE);

  struct counter_index seventh = {.number_dimensions = 1, .dimension_indexes = {7}};
  reading.index = sum.index = clearing.index = seventh;
  reading.cpu = 1;
  SEND(COUNTER_READ, reading);
  SEND(COUNTER_AGGREGATE, sum);
  SEND(COUNTER_CLEAR, clearing);
  return 0;
}
