// Waits for a line on stdin, then calls write on so many different closed descriptors.
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
  if (argc < 2 || getchar() == EOF) return 2;
  for (long i = 0, count = atol(argv[1]); i < count; i++) syscall(SYS_write, 100 + (i & 0xffffff), NULL, 0);
}
