// Has 40 threads inside pause(2) at once, then makes each call return.
// cc: -static
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREADS 40

static void ignore(int signal) { (void)signal; }

static void *sleeper(void *tid) {
  *(_Atomic int *)tid = gettid();
  pause();
  return NULL;
}

static int is_paused(int tid) {
  char path[64];
  int number = -1;
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", tid);
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  int found = fscanf(file, "%d", &number) == 1;
  fclose(file);
#ifdef SYS_pause
  return found && number == SYS_pause;
#else
  return found && number == SYS_ppoll;
#endif
}

int main(void) {
  static pthread_t threads[THREADS];
  static _Atomic int tids[THREADS];
  signal(SIGUSR1, ignore);
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, sleeper, &tids[i]);
  for (int i = 0; i < THREADS; i++)
    while (!is_paused(tids[i])) sched_yield();
  for (int i = 0; i < THREADS; i++) {
    pthread_kill(threads[i], SIGUSR1);
    pthread_join(threads[i], NULL);
  }
  return 0;
}
