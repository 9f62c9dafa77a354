// Runs a command as the foreground job of a new terminal, as a shell would, and prints when it stops.
// Bytes on stdin are typed at that terminal, but for "f", which continues the job.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int master;
static pid_t job;

static void *type(void *unused) {
  char key;
  while (read(0, &key, 1) == 1)
    if (key == 'f' ? kill(-job, SIGCONT) < 0 : write(master, &key, 1) < 0) break;
  return unused;
}

int main(int argc, char **argv) {
  master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (argc < 2 || setsid() < 0 || unlockpt(master) < 0) return 2;
  int terminal = open(ptsname(master), O_RDWR | O_CLOEXEC);
  if ((job = fork()) == 0) {
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    tcsetpgrp(terminal, getpid());
    signal(SIGTTOU, SIG_DFL);
    dup2(terminal, 0);
    execvp(argv[1], argv + 1);
    _exit(127);
  }
  pthread_t typist;
  pthread_create(&typist, NULL, type, NULL);
  int status;
  while (waitpid(job, &status, WUNTRACED) == job && WIFSTOPPED(status)) dprintf(1, "job stopped by %d\n", WSTOPSIG(status));
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
