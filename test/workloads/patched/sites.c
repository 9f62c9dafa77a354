// Hot system call sites and a hot function, among threads and signals. It builds with any C library.
#include "scenarios.h"
#include <sys/uio.h>

// It has a page to itself, since under threads no site is patched on the page of a probed function.
__asm__(".pushsection .text; .balign 4096; .popsection");
ASSEMBLY(counted, "imul $1000003, %rdi, %rax; inc %rax; ret");
__asm__(".pushsection .text; .balign 4096; .popsection");
long counted(long);

static int ends[2], acknowledgements[2];
static pid_t parent, sleeper;
static pthread_barrier_t together;

// Each use is a site of its own.
#define GETPPID()                                                                                  \
  ({                                                                                               \
    long result;                                                                                   \
    __asm__ volatile("mov %1, %%eax; syscall" : "=a"(result) : "i"(SYS_getppid) : "rcx", "r11"); \
    result;                                                                                        \
  })

SCENARIO(hot) {
  HEAT("function_stops", counted(i));
  HEAT("call_stops", GETPPID());
}

// The kernel keeps the flags and the red zone, and all registers but rax, rcx and r11. 110 is getppid.
ASSEMBLY(sum_after_call, "movq $1, -8(%rsp); mov $20, %edx; mov $300, %r10d; mov $110, %eax; syscall;"
                         "mov -8(%rsp), %rax; add %rdx, %rax; add %r10, %rax; add %rdi, %rax; ret");
ASSEMBLY(is_zero_after_call, "test %edi, %edi; mov $110, %eax; syscall; sete %al; movzbl %al, %eax; ret");
long sum_after_call(long), is_zero_after_call(long);

SCENARIO(state) {
  HEAT("call_stops", CHECK(sum_after_call(i) == i + 321));
  REPEAT(100) CHECK(is_zero_after_call(i % 2) == !(i % 2));
}

#define RACE()                     \
  pthread_barrier_wait(&together); \
  REPEAT(500) CHECK(GETPPID() == parent && counted(i))

static void *race(void *unused) {
  RACE(); RACE(); RACE(); RACE(); RACE(); RACE(); RACE(); RACE();
  return unused;
}

static void *race_alone(void *unused) {
  HEAT("call_stops", GETPPID());
  return unused;
}

// Four threads reach each of eight cold sites together: 16,000 calls of each kind, and 1,101 more of getppid.
SCENARIO(racing) {
  parent = getppid();
  pthread_barrier_init(&together, NULL, 4);
  in_threads(4, race);
  in_threads(1, race_alone);
}

static long read_byte(int fd) {
  char byte;
  return readv(fd, &(struct iovec){&byte, 1}, 1);
}

// Calls readv 1,100 times, and never sleeps in it.
static void heat_readv(void) {
  int full[2];
  CHECK(pipe(full) == 0 && write(full[1], (char[1100]){0}, 1100) == 1100);
  HEAT("call_stops", CHECK(read_byte(full[0]) == 1));
}

static void *sleep_in_readv(void *unused) {
  __atomic_store_n(&sleeper, syscall(SYS_gettid), __ATOMIC_SEQ_CST);
  printf("read %ld\n", read_byte(ends[0]));
  return unused;
}

static pthread_t start_sleeper(void *(*body)(void *)) {
  pthread_t thread;
  CHECK(pipe(ends) == 0 && pthread_create(&thread, NULL, body, NULL) == 0);
  while (!__atomic_load_n(&sleeper, __ATOMIC_SEQ_CST)) usleep(1000);
  await_sleep(sleeper);
  return thread;
}

// A thread sleeps at a site while another makes it hot.
SCENARIO(asleep) {
  pthread_t thread = start_sleeper(sleep_in_readv);
  heat_readv();
  CHECK(write(ends[1], "", 1) == 1);
  pthread_join(thread, NULL);
}

static void clean_up(void *text) { puts(text); }

static void *heat_and_sleep(void *unused) {
  pthread_cleanup_push(clean_up, "cleaned up");
  heat_readv();
  sleep_in_readv(NULL);
  pthread_cleanup_pop(0);
  return unused;
}

SCENARIO(cancelled) {
  void *result;
  pthread_t thread = start_sleeper(heat_and_sleep);
  CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

static void acknowledge(int number) { CHECK(write(acknowledgements[1], &number, 1) == 1); }

// Sleeps in a hot readv, where a child sends it SIGWINCH so many times and then a byte.
static void read_through_signals(void (*handler)(int), int flags, int times) {
  char byte;
  pid_t reader = getpid();
  sigaction(SIGWINCH, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
  CHECK(pipe(ends) == 0 && pipe(acknowledgements) == 0);
  heat_readv();
  if (fork() == 0) {
    REPEAT(times) {
      await_sleep(reader);
      kill(reader, SIGWINCH);
      if (handler != SIG_DFL) CHECK(read(acknowledgements[0], &byte, 1) == 1);
    }
    await_sleep(reader);
    _exit(write(ends[1], "", 1) != 1);
  }
  puts(read_byte(ends[0]) == 1 ? "read a byte" : errno == EINTR ? "interrupted" : "failed");
  await_child();
}

SCENARIO(ignored) { read_through_signals(SIG_DFL, 0, 3); }
SCENARIO(restarted) { read_through_signals(acknowledge, SA_RESTART, 3); }
SCENARIO(interrupted) { read_through_signals(acknowledge, 0, 1); }

// The child of each runs on its parent's stack, and starts at a hot site.
SCENARIO(vforks) {
  REPEAT(100) {
    if (vfork() == 0) _exit(GETPPID() == 0);
    await_child();
  }
}
