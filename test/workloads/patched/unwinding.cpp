// Unwinds through the places that get patched.
#include "scenarios.h"
#include <atomic>
#include <sys/uio.h>

static int destroyed;

struct Guard {
  ~Guard() { destroyed++; }
};

extern "C" {
PROBED void thrower(long value) { throw value; }
void calls_at_once(long), calls_pointer(long, void (*)(long));
}

// In both the call begins within the first five bytes.
ASSEMBLY(calls_at_once, "push %rax; .cfi_adjust_cfa_offset 8; call thrower; pop %rax; .cfi_adjust_cfa_offset -8; ret");
ASSEMBLY(calls_pointer, "sub $8, %rsp; .cfi_adjust_cfa_offset 8; call *%rsi; pop %rax; .cfi_adjust_cfa_offset -8; ret");

SCENARIO(exceptions) {
  long sum = 0;
  REPEAT(100) {
    try {
      Guard guard;
      i % 2 ? calls_at_once(i) : calls_pointer(i, thrower);
    } catch (long value) {
      sum += value;
    }
  }
  printf("caught %ld, destroyed %d\n", sum, destroyed);
}

static int ends[2];
static std::atomic<pid_t> sleeper;

PROBED static void read_byte() {
  Guard guard;
  char byte;
  iovec vector{&byte, 1};
  CHECK(readv(ends[0], &vector, 1) == 1);
}

static void *heat_and_sleep(void *unused) {
  Guard guard;
  HEAT("call_stops", read_byte());
  destroyed = 0;
  sleeper = gettid();
  read_byte();
  return unused;
}

SCENARIO(cancelled) {
  static char bytes[1100];
  pthread_t thread;
  CHECK(pipe(ends) == 0 && write(ends[1], bytes, sizeof bytes) == sizeof bytes);
  CHECK(pthread_create(&thread, nullptr, heat_and_sleep, nullptr) == 0);
  while (!sleeper) usleep(1000);
  await_sleep(sleeper);
  CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, nullptr) == 0);
  printf("destroyed %d\n", destroyed);
}
