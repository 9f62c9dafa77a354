/* `by_pointer` leaves by a jump through a pointer, so only the kernel's return probe can count its return. */
#include <unistd.h>

volatile long sink;

__attribute__((noipa)) void mark(void) { sink += getppid(); }

void (*volatile next)(void) = mark;

__attribute__((noipa)) void by_pointer(void) { next(); }

int main(void) {
  by_pointer();
  return 0;
}
