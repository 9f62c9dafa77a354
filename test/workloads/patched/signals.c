// Signal handlers that look at where they were called from.
#include "scenarios.h"
#include <execinfo.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

// Three instructions in five bytes, which move the stack pointer.
ASSEMBLY(counted, "push %rbx; .cfi_adjust_cfa_offset 8; mov %edi, %ebx; inc %ebx; mov %ebx, %eax;"
                  "pop %rbx; .cfi_adjust_cfa_offset -8; ret");
long counted(long);

static void handle(int number, void (*handler)(int, siginfo_t *, void *)) {
  sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL);
}

static void mask(int how, int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  pthread_sigmask(how, &set, NULL);
}

static _Atomic long signal_count, function_calls, system_calls, short_backtraces;
static __thread void *outermost;

static void call_both(long times) {
  REPEAT(times) CHECK(counted(i) == i + 1);
  CHECK(getppid() > 0);
  function_calls += times;
  system_calls++;
}

static void set_alarm(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 100}}, NULL); }

static void on_alarm(int number, siginfo_t *info, void *context) {
  void *frames[32];
  int depth = backtrace(frames, 32), is_whole = 0;
  REPEAT(depth) is_whole |= frames[i] == outermost;
  short_backtraces += !is_whole;
  call_both(1);
  if (++signal_count < 500) set_alarm();
}

PROBED static void *spin(void *unused) {
  outermost = __builtin_return_address(0);
  mask(SIG_UNBLOCK, SIGALRM);
  while (signal_count < 500) call_both(50);
  mask(SIG_BLOCK, SIGALRM);
  return unused;
}

// Five hundred signals fall on two threads that do nothing but make counted calls.
SCENARIO(storm) {
  // The first backtrace loads the unwinder, which a handler must not do.
  backtrace((void *[1]){0}, 1);
  handle(SIGALRM, on_alarm);
  mask(SIG_BLOCK, SIGALRM);
  set_alarm();
  in_threads(2, spin);
  printf("%ld short backtraces\n", short_backtraces);
  tell("function_calls", function_calls);
  tell("system_calls", system_calls);
}

ASSEMBLY(faults_first, "mov (%rdi), %rax; inc %rax; ret");
ASSEMBLY(faults_second, "xor %eax, %eax; add (%rdi), %rax; inc %rax; ret");
ASSEMBLY(faults_dividing, "xor %edx, %edx; div %edi; inc %eax; ret");
long faults_first(long *), faults_second(long *), faults_dividing(long);

static long *page;
static char *volatile fault_pc, *volatile fault_address;
static sigjmp_buf escape;

static void on_fault(int number, siginfo_t *info, void *context) {
  fault_pc = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  fault_address = info->si_addr;
  if (number == SIGFPE) siglongjmp(escape, 1);
  mprotect(page, 4096, PROT_READ);
}

static void fault_and_retry(long (*function)(long *)) {
  mprotect(page, 4096, PROT_NONE);
  CHECK(function(page) == 1 && fault_address == (char *)page);
  printf("SIGSEGV at +%td\n", fault_pc - (char *)function);
}

static void fault_and_leave(void) {
  if (sigsetjmp(escape, 1) == 0) faults_dividing(0);
  printf("SIGFPE at +%td, for +%td\n", fault_pc - (char *)faults_dividing, fault_address - (char *)faults_dividing);
}

SCENARIO(faults) {
  page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  handle(SIGSEGV, on_fault);
  handle(SIGFPE, on_fault);
  REPEAT(5) {
    fault_and_retry(faults_first);
    fault_and_retry(faults_second);
    fault_and_leave();
  }
}

SCENARIO(crash) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  faults_second(NULL);
}

static void on_trap(int number, siginfo_t *info, void *context) {
  counted(0);
  signal_count++;
}

static void call_and_describe(void) {
  sigset_t blocked;
  struct sigaction action;
  REPEAT(10) counted(i);
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  sigaction(SIGTRAP, NULL, &action);
  printf("%s, %s, %ld traps\n",
         action.sa_sigaction == on_trap ? "handled" : action.sa_handler == SIG_IGN ? "ignored" : "default",
         sigismember(&blocked, SIGTRAP) ? "blocked" : "open", signal_count);
}

// 43 calls, of which 3 are in the handler.
SCENARIO(traps) {
  handle(SIGTRAP, on_trap);
  call_and_describe();
  mask(SIG_BLOCK, SIGTRAP);
  call_and_describe();
  mask(SIG_UNBLOCK, SIGTRAP);
  raise(SIGTRAP);
  REPEAT(2) __asm__ volatile("int3");
  call_and_describe();
  signal(SIGTRAP, SIG_IGN);
  call_and_describe();
  raise(SIGTRAP);
}
