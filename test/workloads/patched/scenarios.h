// What the workloads in this directory share. Their stdout is the same in every run, traced or not.
// What may vary goes to stderr, as lines of NAME=NUMBER.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))
#define REPEAT(times) for (long i = 0; i < (times); i++)
#define CHECK(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

// A function in assembly, with an unwind record and with no padding around it.
#define ASSEMBLY(name, code)                                                                             \
  __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n" \
          code "\n.cfi_endproc\n.size " #name ", . - " #name "\n.popsection")

static char **arguments;

static inline void tell(const char *name, long value) { fprintf(stderr, "%s=%ld\n", name, value); }

// Each stop for a tracer is a voluntary context switch.
static inline long stops_so_far(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

// Runs a statement 1,100 times, and tells how often the last 1,000 stopped.
#define HEAT(name, statement)                \
  do {                                       \
    long before = 0;                         \
    REPEAT(1100) {                           \
      if (i == 100) before = stops_so_far(); \
      statement;                             \
    }                                        \
    tell(name, stops_so_far() - before);     \
  } while (0)

static inline void await_sleep(pid_t tid) {
  char path[64], state = 0;
  snprintf(path, sizeof path, "/proc/%d/stat", tid);
  while (state != 'S') {
    usleep(1000);
    FILE *stat = fopen(path, "r");
    CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1);
    fclose(stat);
  }
}

static inline void await_child(void) {
  int status;
  CHECK(wait(&status) > 0 && status == 0);
}

static inline void in_threads(int count, void *(*body)(void *)) {
  pthread_t threads[count];
  REPEAT(count) CHECK(pthread_create(&threads[i], NULL, body, NULL) == 0);
  REPEAT(count) pthread_join(threads[i], NULL);
}

static inline void become(const char *scenario) {
  execl(arguments[0], arguments[0], scenario, (char *)NULL);
  _exit(1);
}

// Defines a function that runs if the program's first argument is its name.
#define SCENARIO(name)                                                   \
  static void name(void);                                                \
  __attribute__((constructor)) static void offer_##name(void) {          \
    scenarios[scenario_count++] = (struct scenario){#name, name};        \
  }                                                                      \
  static void name(void)

static struct scenario {
  const char *name;
  void (*run)(void);
} scenarios[16];
static int scenario_count;

int main(int argc, char **argv) {
  arguments = argv;
  setvbuf(stdout, NULL, _IOLBF, 0);
  REPEAT(scenario_count) {
    if (argc < 2 || strcmp(argv[1], scenarios[i].name) != 0) continue;
    scenarios[i].run();
    puts("done");
    return 0;
  }
  return 2;
}
