// rising THREADS CALLS: threads that share one CPU pass 1 to THREADS * CALLS to sample(), each value once and nearly
// in order, so that almost every call is a new maximum and many are preempted.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

static long calls, last;

__attribute__((noipa)) void sample(long value) { __asm__ volatile("" : : "r"(value)); }

static void *rise(void *unused) {
  for (long i = 0; i < calls; i++) sample(__atomic_add_fetch(&last, 1, __ATOMIC_RELAXED));
  return unused;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int count = atoi(argv[1]);
  calls = atol(argv[2]);
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(sched_getcpu(), &set);
  if (sched_setaffinity(0, sizeof set, &set)) return 2;
  pthread_t threads[count];
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, rise, NULL);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  return 0;
}
