// Has a marker with globals as its arguments, and calls hop() 10 times in itself and 100 times in a child.
// cc: -O2 -fno-pie -no-pie -fno-section-anchors
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

static int level = -3;
static long table[4] = {1, 2, 30, 4};

__attribute__((noipa)) static void mark(void) { DTRACE_PROBE2(app, globals, level, table[2]); }

__attribute__((noipa)) static long leaf(long value) { return value + 1; }
static long (*volatile next)(long) = leaf;

// It ends in an indirect jump, so only the kernel's return probe can see it return.
__attribute__((noipa)) long hop(long value) { return next(value); }

int main(int argc, char **argv) {
  level *= argc;
  table[2] *= argc;
  mark();
  int calls = fork() == 0 ? 100 : 10;
  for (int i = 0; i < calls; i++) hop(getppid());
  wait(NULL);
  return 0;
}
