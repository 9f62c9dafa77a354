// Makes five system calls in all: getppid three times, getuid, exit_group.
// cc: -static -nostartfiles -fno-stack-protector
#include <sys/syscall.h>
#include <unistd.h>

void _start(void) {
  for (int i = 0; i < 3; i++) syscall(SYS_getppid);
  syscall(SYS_getuid);
  syscall(SYS_exit_group, 0);
}
