/* Calls whose stacks are known. The first argument names a scene; each makes its getppid calls through `mark`. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))

volatile long sink;
void *volatile kept;

/* With STACKS_SPIN it takes time in place of a call, for a profile. */
static long spins;

APART void mark(void) {
  for (long i = 0; i < spins; i++) sink++;
  sink += getppid();
}

static inline __attribute__((always_inline)) void inlined(void) { sink += getppid(); } /* INLINED */

APART void seventy(void) {
  for (int i = 0; i < 70; i++) {
    inlined(); /* SEVENTY */
    kept = malloc(10);
  }
}

APART void thirty(void) {
  for (int i = 0; i < 30; i++) {
    sink += getppid(); /* THIRTY */
    kept = malloc(100);
  }
}

APART void descend(int depth) {
  if (depth > 0) descend(depth - 1);
  else mark();
  sink++;
}

/* Each of the 2^depth paths is another stack. */
APART void fan_out(int depth);
APART void left(int depth) { fan_out(depth), sink++; }
APART void right(int depth) { fan_out(depth), sink--; }
APART void fan_out(int depth) {
  if (depth == 0) mark();
  else left(depth - 1), right(depth - 1);
  sink++;
}

APART void handler(int number) { mark(), sink += number; }

APART void interrupted(void) {
  signal(SIGUSR1, handler);
  raise(SIGUSR1);
  sink++;
}

APART void *in_thread(void *unused) { return mark(), unused; }

/* On x86-64 its frame is found by an expression, since it realigns a stack of unknown size. */
APART void realigned(int size) {
  char aligned[64] __attribute__((aligned(64)));
  kept = aligned, kept = alloca(size);
  mark();
  sink++;
}

APART int compare(const void *a, const void *b) { return mark(), a < b; }

APART void sorted(void) {
  int pair[2] = {0};
  qsort(pair, 2, sizeof *pair, compare);
  sink++;
}

/* Copies code that keeps a frame pointer and calls its argument, and names it as a JIT compiler does. */
APART void compiled(void) {
#ifdef __aarch64__
  unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
  unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif
  char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
  memcpy(page, code, sizeof code);
  __builtin___clear_cache(page, page + sizeof code);
  sprintf(path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  fprintf(map, "%lx %zx made <b>;now\n", (unsigned long)page, sizeof code);
  fclose(map);
  puts(path);
  kept = alloca(sink & 15);
  ((void (*)(void (*)(void)))page)(mark);
  sink++;
}

APART void clocked(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  sink += now.tv_sec;
}

APART void forked(void) {
  if (vfork() == 0) _exit(0);
  wait(0);
  sink++;
}

/* Built with -shared, this file is also the library. */
APART void in_library(void) { sink += getppid(); }

#ifndef STATIC
APART void loaded(const char *path) {
  ((void (*)(void))dlsym(dlopen(path, RTLD_NOW), "in_library"))();
  sink++;
}
#endif

int main(int count, char **arguments) {
  const char *scene = count > 1 ? arguments[1] : "", *given = count > 2 ? arguments[2] : "0";
  pthread_t thread;
  spins = getenv("STACKS_SPIN") ? atol(getenv("STACKS_SPIN")) : 0;
  if (getenv("STACKS_WAIT")) getchar();
  if (!*scene) seventy(), thirty();
  if (!strcmp(scene, "deep")) descend(atoi(given));
  if (!strcmp(scene, "many")) fan_out(atoi(given));
  if (!strcmp(scene, "jit")) compiled();
#ifndef STATIC
  if (!strcmp(scene, "library")) loaded(given);
#endif
  if (!strcmp(scene, "awkward")) {
    interrupted(), realigned(count), sorted(), clocked(), forked();
    pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
  }
  return 0;
}
