// A process with descendants that wait. It prints a line once they are under way. At a line on stdin each descendant
// calls getpgid 100 times; then it prints how many calls that made, and ends.
//   workers N  N children
//   churn N    N children that keep making grandchildren, each through a process that ends at once
//   daemon N   N children, which it does not wait for: it ends at a line on descriptor 3
// cc: -static
#define _GNU_SOURCE
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALLS = 100, MOST_GRANDCHILDREN = 400 };

static atomic_long *calls;
static struct pollfd go = {.fd = 0, .events = POLLIN};

static void work(void) {
  poll(&go, 1, -1);
  for (int i = 0; i < CALLS; i++) syscall(SYS_getpgid, 0);
  *calls += CALLS;
  _exit(0);
}

static void churn(void) {
  for (int made = 0; made < MOST_GRANDCHILDREN && poll(&go, 1, 2) == 0; made++) {
    if (fork() == 0) {
      if (fork() == 0) work();
      _exit(0);
    }
    wait(NULL);
  }
  work();
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  calls = mmap(NULL, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  // Orphans stay in this tree.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  for (int i = 0; i < atoi(argv[2]); i++)
    if (fork() == 0) strcmp(argv[1], "churn") ? work() : churn();
  dprintf(1, "\n");
  char newline;
  if (!strcmp(argv[1], "daemon")) return read(3, &newline, 1) < 0;
  while (wait(NULL) > 0) continue;
  dprintf(1, "%ld\n", (long)*calls);
  return 0;
}
