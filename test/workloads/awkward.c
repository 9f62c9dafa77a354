// Things that are hard for a tracer. The argument names one.
// cc: -static
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static char **arguments;
static int ends[2];

static void await_sleep(pid_t tid) {
  char path[64], state = 0;
  snprintf(path, sizeof path, "/proc/%d/stat", tid);
  while (state != 'S') {
    usleep(2000);
    FILE *stat = fopen(path, "r");
    if (!stat || fscanf(stat, "%*d %*s %c", &state) != 1) _exit(2);
    fclose(stat);
  }
}

// Sends three signals that the parent ignores, each while it sleeps, then wakes it through the pipe.
static void pester_parent(void) {
  if (fork() != 0) return;
  for (int i = 0; i < 3; i++) {
    await_sleep(getppid());
    kill(getppid(), SIGWINCH);
  }
  _exit(write(ends[1], "", 1) != 1);
}

// One readv and one nanosleep, whatever arrives meanwhile.
static int ignored_signals(void) {
  char byte;
  pester_parent();
  syscall(SYS_readv, ends[0], &(struct iovec){&byte, 1}, 1);
  wait(NULL);
  pester_parent();
  syscall(SYS_nanosleep, &(struct timespec){0, 200000000}, NULL);
  wait(NULL);
  return 0;
}

static int poll_on(int fd) {
  int poller = epoll_create1(0);
  struct epoll_event event = {.events = EPOLLIN};
  epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event);
  return epoll_pwait(poller, &event, 1, -1, NULL);
}

static int ignored_in_epoll(void) {
  pester_parent();
  while (poll_on(ends[0]) < 0) continue;
  wait(NULL);
  return 0;
}

// Leaves a child in epoll_pwait on stdin, which then prints what that and a getppid returned.
static int survivor(void) {
  pid_t child = fork();
  if (child == 0) {
    int ready = poll_on(0);
    dprintf(1, "survivor: %d ready, getppid %s\n", ready, syscall(SYS_getppid) < 0 ? "failed" : "worked");
    _exit(0);
  }
  await_sleep(child);
  dprintf(1, "left %d\n", child);
  return 0;
}

static _Atomic pid_t sleeper;

static void *sleep_for_ever(void *unused) {
  char byte;
  sleeper = gettid();
  syscall(SYS_readv, ends[0], &(struct iovec){&byte, 1}, 1);
  return unused;
}

// Ends while another thread is in readv.
static int cut_short(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, sleep_for_ever, NULL);
  while (!sleeper) sched_yield();
  await_sleep(sleeper);
  return 0;
}

static void *exec_rest(void *unused) {
  execv(arguments[0], arguments);
  return unused;
}

static int exec_in_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, exec_rest, NULL);
  return pause();
}

static void *fork_forever(void *unused) {
  while (fork() != 0) continue;
  _exit(0);
  return unused;
}

// Ends as soon as it has killed a child whose threads all fork. The moment differs from run to run.
static int killed_while_forking(void) {
  pid_t child = fork();
  if (child == 0) {
    pthread_t thread;
    for (int i = 0; i < 7; i++) pthread_create(&thread, NULL, fork_forever, NULL);
    fork_forever(NULL);
  }
  usleep(2000 + 300 * (child % 20));
  kill(child, SIGKILL);
  return waitpid(child, NULL, 0) != child;
}

static int debugger(void) { return ptrace(PTRACE_TRACEME, 0, 0, 0) < 0; }

static int untraced_child(void) {
  if (syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0) == 0) _exit(0);
  wait(NULL);
  return 0;
}

static int exec_under(struct sock_fprog *filter) {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter);
  return execv(arguments[0], arguments);
}

// Runs the rest of the arguments with one call denied, as some containers do.
static int deny(int call) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  return exec_under(&(struct sock_fprog){4, filter});
}

static int deny_ptrace(void) { return deny(SYS_ptrace); }
static int deny_perf(void) { return deny(SYS_perf_event_open); }

// Runs the rest of the arguments with the answer of a kernel that does not know PTRACE_GET_SYSCALL_INFO.
static int deny_syscall_info(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PTRACE_GET_SYSCALL_INFO, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  return exec_under(&(struct sock_fprog){6, filter});
}

int main(int argc, char **argv) {
  if (argc < 2 || pipe(ends) != 0) return 2;
  arguments = argv + 2;
#define TRY(name) \
  if (strcmp(argv[1], #name) == 0) return name()
  TRY(ignored_signals);
  TRY(ignored_in_epoll);
  TRY(survivor);
  TRY(cut_short);
  TRY(exec_in_thread);
  TRY(killed_while_forking);
  TRY(debugger);
  TRY(untraced_child);
  TRY(deny_ptrace);
  TRY(deny_perf);
  TRY(deny_syscall_info);
  return 2;
}
