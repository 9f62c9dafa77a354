// Makes the calls that its words name: getppid=N, getuid=N, sched_yield=N; fds=N closes N descriptors that are not
// open, each with its own number; comm=TEXT renames it; exit=N ends it.
// With no words it takes them from stdin, one a line, and answers each with a newline.
// cc: -static
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void act(char *word) {
  char *value = strchr(word, '=');
  *value++ = 0;
  long count = atol(value);
  if (!strcmp(word, "getppid"))
    while (count--) syscall(SYS_getppid);
  else if (!strcmp(word, "getuid"))
    while (count--) syscall(SYS_getuid);
  else if (!strcmp(word, "sched_yield"))
    while (count--) syscall(SYS_sched_yield);
  else if (!strcmp(word, "fds"))
    while (count--) syscall(SYS_close, 1000 + count);
  else if (!strcmp(word, "comm"))
    prctl(PR_SET_NAME, value);
  else if (!strcmp(word, "exit"))
    exit(count);
  else
    abort();
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) act(argv[i]);
  char line[256];
  while (argc == 1 && fgets(line, sizeof line, stdin)) {
    line[strcspn(line, "\n")] = 0;
    act(line);
    puts("");
    fflush(stdout);
  }
  return 0;
}
