// Maps the file that it is given as shared code, where the kernel puts no probes.
#include <fcntl.h>
#include <sys/mman.h>

int main(int argc, char **argv) {
  return mmap(0, 8192, PROT_READ | PROT_EXEC, MAP_SHARED, open(argv[1], O_RDONLY), 0) == MAP_FAILED;
}
