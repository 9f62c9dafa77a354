// A library to load with dlopen, with a function and a marker that has a semaphore.
// cc: -shared -fPIC
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"), visibility("hidden"))) volatile unsigned short plugin_step_semaphore;

__attribute__((noipa)) long plugged(long x) {
  if (plugin_step_semaphore) STAP_PROBE1(plugin, step, x);
  return x * 1000003;
}

__attribute__((constructor)) static void on_load(void) { plugged(0); }
