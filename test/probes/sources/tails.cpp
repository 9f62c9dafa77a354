// Ways out of a function that are easy to mistake. Each t_ function returns 60 times, but t_throws never.
#include <cstdlib>
#include <sys/wait.h>
#include <unistd.h>
#define KEEP extern "C" __attribute__((noipa))

__attribute__((cold, noipa)) static void rare(long) {}
KEEP long worker(long x) {
  if (x < 0) throw x;
  return x + 1;
}
KEEP long forker(long) { return fork() + 1; }

KEEP void t_plt(void *p) { free(p); }
KEEP long t_indexed(int *a, long i, long (*f)(long)) { return f(a[i]); }
KEEP long t_cold(int k, long x) {
  switch (k) {
    case 0: return x + 9;
    case 1: return 5 * x;
    case 2: rare(x); return -1;
    case 3: return x ^ 7;
    case 4: return x / 3;
    case 5: return x % 7;
  }
  __builtin_unreachable();
}
KEEP long t_throws(long x) { return worker(-x); }
KEEP long t_forks(long) { return worker(fork()); }
KEEP long forks_later(long x) { return forker(x); }

KEEP long through(long (*f)(long)) {
  try {
    return f(1) + 1;
  } catch (long) {
    return 0;
  }
}

int main() {
  int zero = 0;
  for (int i = 0; i < 60; i++) {
    t_plt(malloc(1)), t_indexed(&zero, 0, worker), t_cold(i % 6, i);
    through(t_throws), through(worker);
    if (i % 2 && through(t_forks) == 2) _exit(0);
  }
  while (wait(nullptr) > 0) continue;
  if (through(forks_later) == 2) _exit(0);
  wait(nullptr);
}
