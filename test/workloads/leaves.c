// A leaf function that spins ROUNDS times, three calls below main, which arm64 gives no frame record.
// cc: -O2 -fno-omit-frame-pointer
#include <stdlib.h>
#include <unistd.h>

#define APART __attribute__((noipa))

volatile long sink;

APART void leaf(long rounds) {
  volatile long on_stack[8];
  for (long i = 0; i < rounds; i++) on_stack[i & 7] = i;
  sink += on_stack[0];
}

APART void outer(long rounds) {
  leaf(rounds);
  getppid();
  sink++;
}

int main(int argc, char **argv) {
  for (int i = 0; i < 3; i++) outer(argc > 1 ? atol(argv[1]) : 1);
  return 0;
}
