// Loads ./plugin.so, and has a marker of its own with a semaphore.
#include "scenarios.h"
#define _SDT_HAS_SEMAPHORES 1
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/sdt.h>

__attribute__((section(".probes"))) volatile unsigned short app_step_semaphore;

// Makes 10 calls, with that of the library's constructor. Returns where the function was.
static void *use_plugin(void) {
  void *library = dlopen("./plugin.so", RTLD_NOW);
  CHECK(library);
  long (*plugged)(long) = dlsym(library, "plugged");
  REPEAT(9) CHECK(plugged(i + 1) == (i + 1) * 1000003);
  CHECK(dlclose(library) == 0);
  return plugged;
}

// Every other time, data takes the place of the code. So the library comes back now at its old address, now elsewhere.
SCENARIO(reloads) {
  REPEAT(20) {
    char *page = (char *)((long)use_plugin() & -4096L);
    if (i % 2 == 0) continue;
    char *data = mmap(page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    CHECK(data == page);
    use_plugin();
    REPEAT(4096) CHECK(data[i] == 0);
  }
}

static void step(long times) {
  char parities[][8] = {"even", "odd"};
  REPEAT(times) {
    if (app_step_semaphore) STAP_PROBE2(app, step, i, &parities[i % 2][0]);
  }
}

// 35 steps of the program's, and 20 of the library's.
SCENARIO(markers) {
  step(20);
  use_plugin();
  if (fork() == 0) {
    step(15);
    use_plugin();
    _exit(0);
  }
  await_child();
}
