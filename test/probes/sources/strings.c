// Calls two of the C library's IFUNCs as often as its argument says.
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  size_t (*volatile length)(const char *) = strlen;
  void *(*volatile copy)(void *, const void *, size_t) = memcpy;
  char text[64] = "text";
  for (int i = atoi(argv[1]); i > 0; i--) copy(text + 32, text, length(text));
}
