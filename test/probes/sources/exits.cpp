// Functions that leave by a jump through a pointer, which only the kernel's return probe can follow.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>
#define KEEP extern "C" __attribute__((noipa))

int (*volatile next)(int);
KEEP int hop(int x) { return next(x); }
KEEP int plain(int x) { return x; }
KEEP int throws(int x) { throw x; }
KEEP int down(int n) { return n ? hop(n - 1) + 1 : 0; }

static void hundred() {
  next = plain;
  for (int i = 0; i < 100; i++) hop(i);
}

int main(int argc, char **argv) {
  if (getenv("WAIT")) puts("ready"), fflush(stdout), getchar();
  if (!strcmp(argv[1], "plain")) hundred();
  if (!strcmp(argv[1], "fork")) fork(), hundred(), wait(nullptr);
  if (!strcmp(argv[1], "deep")) next = down, hop(199);
  if (!strcmp(argv[1], "throw")) try {
      next = throws, hop(1);
    } catch (int) {
    }
}
