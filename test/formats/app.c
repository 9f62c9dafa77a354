// The program of the stored profile: a named child and its parent spin in user and kernel mode. It has no libc, so
// that it is small enough to keep beside the profile. x86-64 only.
#include <linux/prctl.h>
#include <sys/syscall.h>

static long call(long number, long first, long second) {
  register long fourth __asm__("r10") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(0), "r"(fourth) : "rcx", "r11", "memory");
  return number;
}

void spin(void) {
  for (volatile long i = 0; i < 10000000; i++) continue;
}

void work(void) {
  spin();
  for (int i = 0; i < 100000; i++) call(SYS_getppid, 0, 0);
}

void _start(void) {
  if (call(SYS_fork, 0, 0) == 0) call(SYS_prctl, PR_SET_NAME, (long)"child");
  work();
  call(SYS_wait4, -1, 0);
  call(SYS_exit_group, 0, 0);
}
