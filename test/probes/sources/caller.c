// Calls work() 100 times, in the library that the argument names if there is one. With WAIT set, it first prints a
// line and waits for one.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef LOADS
int work(int);
#endif

int main(int argc, char **argv) {
#ifdef LOADS
  int (*work)(int) = (int (*)(int))dlsym(dlopen(argv[1], RTLD_NOW), "work");
#endif
  if (getenv("WAIT")) puts("ready"), fflush(stdout), getchar();
  for (int i = 0; i < 100; i++) work(i);
}
