// usage: streams KINDS COMMAND...
// Runs a command on a new terminal of 80 columns, as its foreground job. KINDS has a letter each for its stdin, stdout
// and stderr: t is that terminal, p a pipe, f a file and c closed. Its stdin holds the line "in". What it writes to a
// pipe or file ends up in KINDS.out and KINDS.err, and what the terminal shows on this program's stdout. Bytes on this
// program's stdin are typed at the terminal.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

struct copy {
  int from, to;
  pthread_t thread;
};

static void *copy_all(void *argument) {
  struct copy *copy = argument;
  char buffer[4096];
  for (ssize_t size; (size = read(copy->from, buffer, sizeof buffer)) > 0;)
    if (write(copy->to, buffer, size) != size) break;
  return NULL;
}

int main(int argc, char **argv) {
  int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (argc < 3 || unlockpt(master) < 0) return 2;
  int terminal = open(ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC);
  struct termios modes;
  tcgetattr(terminal, &modes);
  modes.c_lflag &= ~ECHO;
  tcsetattr(terminal, TCSANOW, &modes);
  ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = 80});

  const char *kinds = argv[1];
  struct copy copies[4] = {{0, master}, {master, 1}};
  int copy_count = 2, streams[3];
  for (int fd = 0; fd < 3; fd++) {
    char name[32];
    snprintf(name, sizeof name, "%.3s.%s", kinds, (char *[]){"in", "out", "err"}[fd]);
    int ends[2], file = open(name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (file < 0 || pipe2(ends, O_CLOEXEC) < 0) return 2;
    streams[fd] = kinds[fd] == 't' ? terminal : kinds[fd] == 'f' ? file : kinds[fd] == 'p' ? ends[fd > 0] : -1;
    if (fd > 0 && kinds[fd] == 'p') copies[copy_count++] = (struct copy){ends[0], file};
    if (fd > 0) continue;
    if (pwrite(file, "in\n", 3, 0) < 0 || write(kinds[0] == 't' ? master : ends[1], "in\n", 3) < 0) return 2;
    close(ends[1]);
  }

  pid_t job = fork();
  if (job == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (setsid() < 0 || ioctl(terminal, TIOCSCTTY, 0) < 0) _exit(2);
    for (int fd = 0; fd < 3; fd++) streams[fd] < 0 ? close(fd) : dup2(streams[fd], fd);
    execvp(argv[2], argv + 2);
    _exit(127);
  }
  for (int fd = 1; fd < 3; fd++)
    if (kinds[fd] == 'p') close(streams[fd]);
  for (int i = 0; i < copy_count; i++) pthread_create(&copies[i].thread, NULL, copy_all, &copies[i]);
  int status;
  waitpid(job, &status, 0);
  close(terminal);
  for (int i = 1; i < copy_count; i++) pthread_join(copies[i].thread, NULL);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
