/* Carries out each argument as a command. "-" prints the pid, then takes more from stdin and answers each.
 *
 *   fire N          N of request_start and of request_end, and 2 N of tick
 *   tick N          N of tick
 *   threads T N     fire N on each of T threads
 *   fork N          fire N in a child
 *   daemon          go on in a child, while the parent waits for it
 *   close           close every descriptor above 2
 *   cpu C           move to a CPU
 *   path N          one request_start with a path of N bytes
 *   load FILE N     load a plugin, and have it fire N
 *   unload          unload the latest plugin
 *   flood, calm     start and stop a thread that ticks; calm answers with how often it did
 *   tracef N        N of lttng_ust_tracef:event
 *   time N          N of tick; prints the nanoseconds that each took
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "myapp.h"

/* 2.13's tracef.h cannot share a file with a provider. */
void lttng_ust__tracef(const char *format, ...);

static void *plugin;
static pthread_t flooder;
static atomic_int flooding;
static long flooded;

static void tick(long count) {
  for (long i = 0; i < count; i++) lttng_ust_tracepoint(myapp, tick);
}

static void *fire(void *count) {
  for (long i = 0; i < (long)count; i++) {
    lttng_ust_tracepoint(myapp, request_start, i, i % 10 ? "/index" : "/admin/login");
    lttng_ust_tracepoint(myapp, request_end, i);
    tick(2);
  }
  return NULL;
}

static void *flood(void *unused) {
  for (flooded = 0; flooding; flooded += 20) {
    tick(20);
    usleep(20);
  }
  return unused;
}

static void follow(pid_t child) {
  int status;
  if (waitpid(child, &status, 0) != child || status != 0) errx(1, "the child ended with wait status %d", status);
}

static void fire_on_threads(long threads, long count) {
  pthread_t ids[threads];
  for (long i = 0; i < threads; i++) pthread_create(&ids[i], NULL, fire, (void *)count);
  for (long i = 0; i < threads; i++) pthread_join(ids[i], NULL);
}

static void load(const char *file, long count) {
  if (!(plugin = dlopen(file, RTLD_NOW))) errx(1, "%s", dlerror());
  ((void (*)(long))dlsym(plugin, "plugin_fire"))(count);
}

static double time_ticks(long count) {
  struct timespec start, end;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  tick(count);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
  return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count;
}

/* The tracer's destructor takes a lock, which a child of a plain fork may have inherited locked. */
static void skip_destructors(int status, void *unused) { _exit(status); }

/* Returns the answer. */
static double perform(const char *command) {
  char file[4096];
  long n, m;
  pid_t child;
  if (sscanf(command, "fire %ld", &n) == 1) {
    fire((void *)n);
  } else if (sscanf(command, "tick %ld", &n) == 1) {
    tick(n);
  } else if (sscanf(command, "threads %ld %ld", &m, &n) == 2) {
    fire_on_threads(m, n);
  } else if (sscanf(command, "fork %ld", &n) == 1) {
    if (!(child = fork())) _exit(fire((void *)n) != NULL);
    follow(child);
  } else if (!strncmp(command, "daemon", 6)) {
    if ((child = fork())) follow(child), exit(0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    on_exit(skip_destructors, NULL);
  } else if (!strncmp(command, "close", 5)) {
    for (int fd = 3; fd < 1024; fd++) close(fd);
  } else if (sscanf(command, "cpu %ld", &n) == 1) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(n, &set);
    if (sched_setaffinity(0, sizeof set, &set)) err(1, "cpu %ld", n);
  } else if (sscanf(command, "path %ld", &n) == 1) {
    lttng_ust_tracepoint(myapp, request_start, -1, memset(calloc(n + 1, 1), 'x', n));
  } else if (sscanf(command, "load %4095s %ld", file, &n) == 2) {
    load(file, n);
  } else if (!strncmp(command, "unload", 6)) {
    dlclose(plugin);
  } else if (!strncmp(command, "flood", 5)) {
    flooding = 1;
    pthread_create(&flooder, NULL, flood, NULL);
  } else if (!strncmp(command, "calm", 4)) {
    flooding = 0;
    pthread_join(flooder, NULL);
    return flooded;
  } else if (sscanf(command, "tracef %ld", &n) == 1) {
    for (long i = 0; i < n; i++) lttng_ust__tracef("line %ld", i);
  } else if (sscanf(command, "time %ld", &n) == 1) {
    printf("%.2f ns\n", time_ticks(n));
  } else {
    errx(2, "unknown command %s", command);
  }
  return 0;
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "-")) {
      perform(argv[i]);
      continue;
    }
    printf("%d\n", getpid());
    for (char line[4200]; fgets(line, sizeof line, stdin);) printf("%.0f\n", perform(line));
  }
  return 0;
}
