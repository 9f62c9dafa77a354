// Calls `counted` the given number of times in each of so many threads, and prints the mean nanoseconds of one call.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long count;

// With a frame it begins with a push, on which a kernel uprobe is cheapest.
__attribute__((noipa, optimize("no-omit-frame-pointer"))) long counted(long x) {
  volatile long local = x;
  return local + 1;
}

static void *call(void *unused) {
  for (long i = 0; i < count; i++) counted(i);
  return unused;
}

int main(int argc, char **argv) {
  count = argc > 1 ? atol(argv[1]) : 1;
  int others = argc > 2 ? atoi(argv[2]) - 1 : 0;
  pthread_t threads[others + 1];
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int i = 0; i < others; i++) pthread_create(&threads[i], NULL, call, NULL);
  call(NULL);
  for (int i = 0; i < others; i++) pthread_join(threads[i], NULL);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count);
  return 0;
}
