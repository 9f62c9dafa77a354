// Calls functions for a test to probe, among system calls that the exit of a probe's own call can be mistaken for.
// With the argument "probe" it is the other tool: it keeps kernel probes on its own file until its stdin ends.
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noipa)) long returns(long result) { return result; }

// After its first hit, a kernel that can do so turns a uprobe on a long nop into a call of its trampoline.
void nop5(void), nop10(void);
__asm__(".text\n.balign 16\n.type nop5, @function\nnop5: .byte 0x0f, 0x1f, 0x44, 0, 0\nret\n.size nop5, . - nop5\n"
        ".balign 16\n.type nop10, @function\nnop10: .byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\nret\n"
        ".size nop10, . - nop10");

static void handle(int signal) { returns(signal); }

static int probe(char *path, void *function, int is_return) {
  extern char __executable_start[];
  struct perf_event_attr event = {.size = sizeof event, .config = is_return, .config1 = (unsigned long)path};
  event.config2 = (char *)function - __executable_start;
  FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
  return type && fscanf(type, "%u", &event.type) == 1 && syscall(SYS_perf_event_open, &event, -1, 0, -1, 0) >= 0;
}

int main(int argc, char **argv) {
  if (argc > 1) {
    if (!probe(argv[0], returns, 1) || !probe(argv[0], nop5, 0)) return 2;
    probe(argv[0], nop10, 0);  // Older kernels refuse its segment prefix.
    dprintf(1, "ready\n");
    return getchar() != EOF;
  }
  signal(SIGUSR1, handle);
  for (int i = 0; i < 5; i++) {
    returns(-38);  // as if it were ENOSYS
    nop5();
    nop10();
    execl("", "", NULL);
    raise(SIGUSR1);
    syscall(-1);
    // The 32-bit rt_tgsigqueueinfo and perf_event_open have the numbers of the trampolines' calls.
    for (long number = 335, result; number <= 336; number++)
      __asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(0), "c"(0), "d"(0), "S"(0), "D"(0) : "memory", "r8", "r9", "r10", "r11");
  }
  return 0;
}
