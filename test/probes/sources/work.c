// A library. With -DMARKER, its function has a USDT marker behind a semaphore.
#ifdef MARKER
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>
volatile unsigned short work_tick_semaphore __attribute__((section(".probes"), visibility("hidden")));
#endif

__attribute__((noinline)) int work(int x) {
#ifdef MARKER
  if (work_tick_semaphore) DTRACE_PROBE1(work, tick, x);
#endif
  __asm__ volatile("");
  return x + 1;
}
