// Takes orders from stdin, one a line, and answers each with the number of calls made so far.
//   calls N    N calls of lseek(-1, SERIAL, 0), where SERIAL counts up from 0
//   flood 0    such calls, in bursts, until the next order
//   faults N   N page faults
//   name HEX   changes its comm, then makes one such call
//   chdir HEX  calls chdir on those bytes; on a null pointer for "-"
// cc: -static
#define _GNU_SOURCE
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static long serial;

static void calls(long count) {
  while (count-- > 0) syscall(SYS_lseek, -1, serial++, 0);
}

static void faults(long count) {
  long page = getpagesize();
  volatile char *memory = mmap(NULL, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise((void *)memory, count * page, MADV_NOHUGEPAGE);
  for (long i = 0; i < count; i++) memory[i * page] = 1;
  munmap((void *)memory, count * page);
}

static const char *bytes_of(const char *hex) {
  static char bytes[512];
  memset(bytes, 0, sizeof bytes);
  for (size_t i = 0; i < strlen(hex) / 2; i++) sscanf(hex + 2 * i, "%2hhx", bytes + i);
  return *hex == '-' ? NULL : bytes;
}

int main(void) {
  char order[16], argument[1000];
  struct pollfd input = {.fd = 0, .events = POLLIN};
  // A kernel that reclaims idle pages would otherwise add faults to those asked for.
  mlockall(MCL_CURRENT);
  while (scanf("%15s %999s", order, argument) == 2) {
    if (!strcmp(order, "calls")) calls(atol(argument));
    if (!strcmp(order, "faults")) faults(atol(argument));
    if (!strcmp(order, "name")) prctl(PR_SET_NAME, bytes_of(argument)), calls(1);
    if (!strcmp(order, "chdir")) syscall(SYS_chdir, bytes_of(argument));
    printf("%ld\n", serial);
    fflush(stdout);
    if (!strcmp(order, "flood"))
      while (poll(&input, 1, 1) == 0) calls(200);
  }
  return 0;
}
