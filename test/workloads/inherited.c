// Prints what it inherited, one fact a line: two ways of starting it can then be compared.
// cc: -static
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static void print_bytes(FILE *out, const char *label, const char *text) {
  fprintf(out, "%s ", label);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    fprintf(out, *c < ' ' || *c > '~' ? "\\x%02x" : "%c", *c);
  fputc('\n', out);
}

// The first argument names the file to write, since stdout may be closed.
int main(int argc, char **argv, char **envp) {
  static char report[1 << 22];
  FILE *out = fmemopen(report, sizeof report, "w");
  for (int i = 0; i < argc; i++) print_bytes(out, "argument", argv[i]);
  for (char **entry = envp; *entry; entry++) print_bytes(out, "variable", *entry);
  for (int fd = 0; fd < 300; fd++) {
    struct stat file;
    if (fstat(fd, &file) == 0)
      fprintf(out, "descriptor %d type %o flags %o\n", fd, file.st_mode & S_IFMT, fcntl(fd, F_GETFL));
  }
  uint64_t blocked;
  syscall(SYS_rt_sigprocmask, 0, NULL, &blocked, 8);
  for (int signal = 1; signal <= 64; signal++) {
    uint64_t action[4];
    syscall(SYS_rt_sigaction, signal, NULL, action, 8);
    if (action[0]) fprintf(out, "ignored %d\n", signal);
    if (blocked >> (signal - 1) & 1) fprintf(out, "blocked %d\n", signal);
  }
  for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
    struct rlimit limit;
    getrlimit(resource, &limit);
    fprintf(out, "limit %d %ld %ld\n", resource, (long)limit.rlim_cur, (long)limit.rlim_max);
  }
  fprintf(out, "umask %o\n", umask(0));
  fclose(out);
  return fputs(report, fopen(argv[1], "w")) < 0;
}
