// Does what few programs do, and what patches and breakpoints must bear all the same.
#include "scenarios.h"
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <time.h>

PROBED long counted(long x) { return x * 1000003 + 1; }
ASSEMBLY(pushing, "push %rbx\n mov %rdi, %rbx\n lea 1(%rbx), %rax\n pop %rbx\n ret");
ASSEMBLY(copying, "mov %rdx, %rcx\n rep movsb\n ret");
// Its loop begins within five bytes, so only a short jump to the padding before it is safe.
ASSEMBLY(before_looping, "ret");
__asm__(".pushsection .text\n.fill 8, 1, 0xcc\n.popsection");
ASSEMBLY(looping, "xor %eax, %eax\n1: inc %eax\n cmp %edi, %eax\n jl 1b\n ret");
long pushing(long);
void copying(void *, const void *, size_t);
int looping(int);

static atomic_int handled;
static void handle(int) { handled++; }
static void *page_of(void *address) { return (void *)((long)address & -4096L); }

SCENARIO(hot_loop) { HEAT("function_stops", CHECK(looping(3) == 3)); }

SCENARIO(long_copies) {
  enum { SIZE = 16 << 20 };
  char *from = calloc(1, SIZE), *to = malloc(SIZE);
  signal(SIGALRM, handle);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
  REPEAT(5) copying(to, from, SIZE);
}

SCENARIO(sent_traps) {
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGTRAP, ._sigev_un._tid = gettid()};
  signal(SIGTRAP, handle);
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  for (long i = 0; i < 2000; i++) {
    // Each timer goes off at about the time that the breakpoint is met.
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1 + i % 200 * 100}}, NULL);
    CHECK(counted(i) == i * 1000003 + 1 && pushing(i) == i + 1);
  }
}

static void count_one(int) { counted(0); }

SCENARIO(suspended) {
  sigset_t mask;
  signal(SIGTRAP, handle);
  signal(SIGUSR1, count_one);
  sigemptyset(&mask), sigaddset(&mask, SIGUSR1), sigprocmask(SIG_BLOCK, &mask, NULL);
  raise(SIGUSR1);
  sigfillset(&mask), sigdelset(&mask, SIGUSR1), sigsuspend(&mask);
  raise(SIGTRAP);
  CHECK(handled == 1);
}

SCENARIO(dropped_page) {
  counted(0);
  madvise(page_of(counted), 4096, MADV_DONTNEED);
  counted(0);
}

SCENARIO(dropped_page_and_exec) {
  dropped_page();
  become("hot_loop");
}

SCENARIO(not_dumpable) {
  counted(0);
  CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
  counted(0);
}

SCENARIO(other_user) {
  counted(0);
  CHECK(setuid(65534) == 0);
  counted(0);
}

// Not even root may link a directory.
SCENARIO(refused) { REPEAT(100) CHECK(syscall(SYS_link, ".", "other") == -1 && errno == EPERM); }

static pthread_barrier_t all_there;
static atomic_int is_over;

static void *loop_on(void *) {
  pthread_barrier_wait(&all_there);
  while (!is_over) looping(0);
  return NULL;
}

// Leaves a child that has moved its code to memory with no file, and whose threads are in a probed function.
SCENARIO(busy_survivor) {
  enum { THREADS = 16 };
  int ready[2];
  char byte;
  CHECK(pipe(ready) == 0);
  pid_t parent = getpid();
  if (fork() != 0) return CHECK(read(ready[0], &byte, 1) == 1);
  void *copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(memcpy(copy, page_of(looping), 4096), 4096, PROT_READ | PROT_EXEC);
  CHECK(mremap(copy, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page_of(looping)) != MAP_FAILED);
  pthread_t thread;
  pthread_barrier_init(&all_there, NULL, THREADS + 1);
  REPEAT(THREADS) pthread_create(&thread, NULL, loop_on, NULL);
  pthread_barrier_wait(&all_there);
  CHECK(write(ready[1], "", 1) == 1);
  for (long tracer = 1; tracer != 0 || getppid() == parent; usleep(5000)) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "TracerPid: %ld", &tracer);
    fclose(status);
  }
  is_over = 1;
  pthread_join(thread, NULL);
  CHECK(looping(3) == 3);
  puts("survived");
}
