// Calls whose length is known from both sides. Each of `slow` and `nap` prints its argument, the least that it can have
// taken, and what its caller measured, in nanoseconds.
// cc: -O2
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

enum { STEP = 2000000, THREADS = 3, DEPTH = 4 };
enum { PLAIN, SIGNALLED, JUMPS, YIELDS, WAITS };

static jmp_buf outside;
static ucontext_t coroutine, scheduler;

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void pause_for(long nanoseconds) {
  struct timespec time = {0, nanoseconds};
  while (nanosleep(&time, &time)) continue;
}

static void call(long id, long depth, long how);

KEEP long slow(long id, long depth, long how) {
  pause_for(STEP);
  if (how == SIGNALLED) raise(SIGUSR1);
  if (how == JUMPS) longjmp(outside, 1);
  if (how == YIELDS) swapcontext(&coroutine, &scheduler);
  if (how == WAITS) puts("ready"), fflush(stdout), getchar();
  if (depth > 0) call(id + 1, depth - 1, PLAIN);
  return -id;
}

// These two leave by a jump: one that can be followed, and one that cannot.
static long (*volatile target)(long, long, long) = slow;
KEEP long tail(long id, long depth, long how) { return slow(id, depth, how); }
KEEP long hop(long id, long depth, long how) { return target(id, depth, how); }
KEEP void empty(void) {}

static long (*volatile entry)(long, long, long) = slow;

static void call(long id, long depth, long how) {
  long long before = now();
  entry(id, depth, how);
  printf("%ld %ld %lld\n", id, (depth + 1) * STEP, now() - before);
}

static void *recurse(void *id) { return call((long)id, DEPTH, PLAIN), NULL; }
static void *resume(void *none) { return swapcontext(&scheduler, &coroutine), none; }
static void yielding(void) { call(700, 0, YIELDS); }
static void handle(int signal) { call(500 + signal, 0, PLAIN); }

static void functions(void) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, recurse, (void *)(100 * i + 100));
  for (long i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  signal(SIGUSR1, handle);
  call(500, 0, SIGNALLED);
}

static void stacks(void) {
  if (!setjmp(outside)) call(600, 0, JUMPS);
  pause_for(10 * STEP);
  call(601, 0, PLAIN);
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  coroutine.uc_link = &scheduler;
  makecontext(&coroutine, yielding, 0);
  resume(NULL);
  pthread_t thread;
  pthread_create(&thread, NULL, resume, NULL);
  pthread_join(thread, NULL);
}

// The count of descriptors tells the calls apart.
static void *nap(void *id) {
  long long before = now();
  struct timespec time = {0, (long)id * STEP};
  syscall(SYS_pselect6, id, NULL, NULL, NULL, &time, NULL);
  return printf("%ld %ld %lld\n", (long)id, (long)id * STEP, now() - before), NULL;
}

static void naps(void) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, nap, (void *)(3 * i + 1));
  for (long i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

// A call that seccomp turns away has an exit, but no entry.
static void denied(void) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  getppid();
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code});
  getppid();
}

int main(int argc, char **argv) {
  if (argc > 2) entry = strcmp(argv[2], "tail") ? strcmp(argv[2], "hop") ? slow : hop : tail;
  if (!strcmp(argv[1], "functions")) functions();
  if (!strcmp(argv[1], "stacks")) stacks();
  if (!strcmp(argv[1], "naps")) naps();
  if (!strcmp(argv[1], "denied")) denied();
  if (!strcmp(argv[1], "early")) call(1, 0, WAITS), call(2, 0, PLAIN);
  if (!strcmp(argv[1], "empty")) empty(), empty(), empty();
  if (!strcmp(argv[1], "many")) {
    for (long i = 0; i < atol(argv[2]); i++) lseek(-1, i, SEEK_SET);
    for (long i = 0; i < atol(argv[2]); i++) syscall(SYS_ftruncate, -1, i);
  }
}
