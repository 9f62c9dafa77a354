// The conformance suite's workload. Each argument names a step with known counts.
// The step "serve" takes more steps from stdin, one a line, and answers each with a newline.
// cc: -static
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program;

static void calls(int count) {
  while (count--) syscall(SYS_getppid);
}

static void *hundred(void *unused) {
  calls(100);
  return unused;
}

static void step_hundred(void) { calls(100); }

// 500 getppid: 100 here and in each of four threads.
static void step_threads(void) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, hundred, NULL);
  calls(100);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

// 111 getppid: 1 here, 10 in a child, 100 in a grandchild after an exec. Two clone, one execve.
static void step_tree(void) {
  calls(1);
  if (fork() == 0) {
    calls(10);
    if (fork() == 0) execl(program, program, "hundred", NULL);
    wait(NULL);
    _exit(0);
  }
  wait(NULL);
}

// 100 getppid in a child, once this process has ended.
static void step_orphan(void) {
  int ends[2];
  char byte;
  if (pipe(ends) != 0 || fork() != 0) return;
  close(ends[1]);
  if (read(ends[0], &byte, 1) == 0) calls(100);
  _exit(0);
}

// 18 write of 12,798 bytes: to descriptor 100, ten of 1 byte; to 101, five of 100 and three of 4096.
static void step_writes(void) {
  static char data[4096];
  int null = open("/dev/null", O_WRONLY);
  dup2(null, 100);
  dup2(null, 101);
  close(null);
  for (int i = 0; i < 18; i++) syscall(SYS_write, i < 10 ? 100 : 101, data, i < 10 ? 1 : i < 15 ? 100 : 4096);
}

// 7 openat: three of /missing/a, two of /dev/null/b, one of /dev/null, one of a name that is not UTF-8.
static void step_opens(void) {
  for (int i = 0; i < 3; i++) open("/missing/a", O_RDONLY);
  for (int i = 0; i < 2; i++) open("/dev/null/b", O_RDONLY);
  close(open("/dev/null", O_RDONLY));
  open("/missing/\xff", O_RDONLY);
}

// 3 chdir: of a null pointer, of /missing, and of a name of 300 bytes.
static void step_strings(void) {
  char name[301] = {0};
  memset(name, 'x', 300);
  syscall(SYS_chdir, NULL);
  syscall(SYS_chdir, "/missing");
  syscall(SYS_chdir, name);
}

// 12 getppid: 5 as "first", then 7 as "second" at nice 19.
static void step_names(void) {
  prctl(PR_SET_NAME, "first");
  calls(5);
  prctl(PR_SET_NAME, "second");
  setpriority(PRIO_PROCESS, 0, 19);
  calls(7);
}

// 100 getppid on the first CPU that is allowed.
static void step_pinned(void) {
  cpu_set_t allowed, first;
  int cpu = 0;
  sched_getaffinity(0, sizeof allowed, &allowed);
  while (!CPU_ISSET(cpu, &allowed)) cpu++;
  CPU_ZERO(&first);
  CPU_SET(cpu, &first);
  sched_setaffinity(0, sizeof first, &first);
  calls(100);
}

// 6 getppid through the 32-bit entry, where it has the number of the 64-bit semget.
static void step_compat(void) {
#ifdef __x86_64__
  for (int i = 0; i < 6; i++) {
    long number = 64;
    __asm__ volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11", "memory");
  }
#endif
}

static void step_unknown(void) {
  for (int i = 0; i < 2; i++) syscall(9999);
}

static void ignore(int signal) { (void)signal; }

// 4 SIGUSR1, each of which interrupts an rt_sigsuspend and is followed by an rt_sigreturn.
static void step_signals(void) {
  sigset_t blocked, none;
  sigemptyset(&none);
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  signal(SIGUSR1, ignore);
  for (int i = 0; i < 4; i++) {
    kill(getpid(), SIGUSR1);
    sigsuspend(&none);
  }
}

__attribute__((noinline, noipa)) long doubled(long value) { return 2 * value; }

// 25 calls of doubled, with 0 to 24.
static void step_function(void) {
  for (long i = 0; i < 25; i++) doubled(i);
}

static void run(const char *name);

static void step_serve(void) {
  char line[64];
  while (write(1, "\n", 1) == 1 && scanf("%63s", line) == 1) run(line);
}

#define STEP(name) {#name, step_##name}

static void run(const char *name) {
  static const struct {
    const char *name;
    void (*step)(void);
  } steps[] = {STEP(hundred), STEP(threads), STEP(tree),   STEP(orphan),  STEP(writes),  STEP(opens),    STEP(strings),
               STEP(names),   STEP(pinned),  STEP(compat), STEP(unknown), STEP(signals), STEP(function), STEP(serve)};
  for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
    if (strcmp(name, steps[i].name) == 0) return steps[i].step();
  fprintf(stderr, "no step %s\n", name);
  exit(2);
}

int main(int argc, char **argv) {
  program = argv[0];
  for (int i = 1; i < argc; i++) run(argv[i]);
  return 0;
}
