// The contract suite's workload. Each argument is an order; "-" takes more from stdin, one a line, and answers each.
//   cpu C                   move to a CPU
//   getppid N, getpgid N    N of that system call
//   minor N, major N        N page faults of that kind, and none of the other
//   tick N, request_end N   N of that LTTng-UST tracepoint, if built with -DWITH_UST
//   chdir PATH              one chdir; of a null pointer for "null"
// cc: -Wl,-z,now
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <linux/magic.h>
#include <unistd.h>

#ifdef WITH_UST
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "ust/myapp.h"
#endif

static void move_to(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set)) err(1, "cpu %d", cpu);
}

static void minor_fault(void) {
  volatile char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *page = 1;
  munmap((void *)page, 1);
}

// A fault is major if the page is not in the page cache, as that of a new, sparse file is not.
static void major_fault(void) {
  char name[] = "/var/tmp/hitctl-hits-XXXXXX";
  struct statfs system;
  int file = mkstemp(name);
  if (file < 0 || unlink(name) || ftruncate(file, 1) || fstatfs(file, &system)) err(1, "%s", name);
  if (system.f_type == TMPFS_MAGIC) errx(1, "major faults need a /var/tmp that is not a tmpfs");
  volatile char *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
  (void)*page;
  munmap((void *)page, 1);
  close(file);
}

static void hit(const char *event) {
  if (!strcmp(event, "getppid")) syscall(SYS_getppid);
  else if (!strcmp(event, "getpgid")) syscall(SYS_getpgid, 0);
  else if (!strcmp(event, "minor")) minor_fault();
  else if (!strcmp(event, "major")) major_fault();
#ifdef WITH_UST
  else if (!strcmp(event, "tick")) lttng_ust_tracepoint(myapp, tick);
  else if (!strcmp(event, "request_end")) lttng_ust_tracepoint(myapp, request_end, 0);
#endif
  else errx(2, "unknown order %s", event);
}

static void perform(const char *order) {
  char verb[16], argument[512];
  if (sscanf(order, "%15s %511s", verb, argument) != 2) errx(2, "bad order %s", order);
  if (!strcmp(verb, "cpu")) move_to(atoi(argument));
  else if (!strcmp(verb, "chdir")) syscall(SYS_chdir, strcmp(argument, "null") ? argument : NULL);
  else
    for (long count = atol(argument); count > 0; count--) hit(verb);
}

int main(int argc, char **argv) {
  static char line[600];
#ifndef WITH_UST
  // The program's own pages would otherwise add faults to those asked for.
  mlockall(MCL_CURRENT);
#endif
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "-")) perform(argv[i]);
    else
      while (fgets(line, sizeof line, stdin)) {
        perform(line);
        if (write(1, "\n", 1) != 1) return 1;
      }
  }
  return 0;
}
