// usage: record-self WRITES
// A second thread writes one byte to descriptor 99 WRITES times, then prints what the contexts should say of it.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Field 18 of the thread's stat file.
static int own_priority(void) {
  int priority = -1000;
  FILE *stat = fopen("/proc/thread-self/stat", "r");
  if (fscanf(stat, "%*d %*s %*c %*d %*d %*d %*d %*d %*u %*u %*u %*u %*u %*u %*u %*d %*d %d", &priority) != 1) exit(1);
  return priority;
}

static void write_once(void) {
  if (write(99, "x", 1) != 1) exit(1);
}

static void *work(void *writes) {
  // Perf counters are per CPU, so their differences mean something only on one.
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  prctl(PR_SET_NAME, "writer");
  setpriority(PRIO_PROCESS, gettid(), 7);

  long long before_first = now();
  write_once();
  long long after_first = now();
  for (long i = 2; i < *(long *)writes; i++) write_once();
  usleep(100000);
  long long before_last = now();
  write_once();
  long long after_last = now();

  printf("{\"pid\":%d,\"tid\":%d,\"ppid\":%d,\"nice\":%d,\"prio\":%d,\"least_ns\":%lld,\"most_ns\":%lld}\n", getpid(),
         gettid(), getppid(), getpriority(PRIO_PROCESS, gettid()), own_priority(), before_last - after_first,
         after_last - before_first);
  return NULL;
}

int main(int argc, char **argv) {
  long writes = argc > 1 ? atol(argv[1]) : 2;
  pthread_t thread;
  dup2(open("/dev/null", O_WRONLY), 99);
  pthread_create(&thread, NULL, work, &writes);
  pthread_join(thread, NULL);
  return 0;
}
