// cc: -O2 -g0
// It and a child each return 10 times through a jump to a pointer. It then ends with status 0 only if an AVX store at
// the start of a function was really tried, on a CPU with or without AVX.
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void store(char *to);
__asm__(".text\n.globl store\n.type store,@function\nstore: vmovdqu %xmm0,(%rdi)\nret\n.size store,.-store");

static int plain(int x) { return x; }
int (*volatile next)(int) = plain;
__attribute__((noipa)) int hop(int x) { return next(x); }

static void tried(int signal) { _exit(0); }

int main(void) {
  pid_t child = fork();
  for (int i = 0; i < 10; i++) hop(i);
  if (child == 0) return 0;
  wait(0);
  char cell[16];
  memset(cell, 1, sizeof cell);
  signal(SIGILL, tried);
  __asm__ volatile("pxor %%xmm0,%%xmm0" ::: "xmm0", "memory");
  store(cell);
  return cell[0];
}
