// Prints the nanoseconds that one system call takes, in the fastest of so many batches: getppid or, with a second
// argument, a write of nothing to a closed descriptor, or to the file that a third names.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { CALLS_PER_BATCH = 2000 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
  int batches = atoi(argv[1]), writes = argc > 2;
  if (argc > 3) dup2(open(argv[3], O_WRONLY | O_CREAT, 0600), 99);
  double best = 1e18;
  for (int batch = 0; batch < batches; batch++) {
    double start = now();
    for (int i = 0; i < CALLS_PER_BATCH; i++) syscall(writes ? SYS_write : SYS_getppid, 99, NULL, 0);
    double each = (now() - start) / CALLS_PER_BATCH;
    if (each < best) best = each;
  }
  printf("ns per call: %.2f\n", best);
}
