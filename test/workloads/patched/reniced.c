// Runs a command at the nice value NICE. Its only system calls are one setpriority and the execve.
// cc: -static -nostdlib -fno-stack-protector
#include <sys/syscall.h>

static void call(long number, long a, long b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
}

void start(long *stack) {
  long count = stack[0], *arguments = stack + 1;
  call(SYS_setpriority, 0, 0, NICE);
  call(SYS_execve, arguments[1], (long)(arguments + 1), (long)(arguments + count + 1));
  call(SYS_exit, 127, 0, 0);
}

__asm__(".text; .globl _start; _start: mov %rsp, %rdi; call start");
