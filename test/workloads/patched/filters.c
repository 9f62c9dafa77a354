// Runs under seccomp filters that deny getpgid(1), and allow getpgid(0).
#include "scenarios.h"
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

// The lower half of the sixth argument of the calls that hitctl injects.
#define INJECTED 0x86974000

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define UNLESS(value, skipped) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skipped)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

PROBED long counted(long x) { return x * 1000003 + 1; }

static void install_filter(unsigned for_injected) {
  struct sock_filter code[] = {
      LOAD(args[5]), UNLESS(INJECTED, 1), RETURN(for_injected),
      LOAD(nr), UNLESS(SYS_getpgid, 3), LOAD(args[0]), UNLESS(1, 1), RETURN(SECCOMP_RET_ERRNO | EAFNOSUPPORT),
      RETURN(SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof code / sizeof *code, code};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void allowed_and_denied(void) { CHECK(getpgid(0) >= 0 && getpgid(1) == -1 && errno == EAFNOSUPPORT && counted(0)); }

SCENARIO(filtered) { HEAT("call_stops", allowed_and_denied()); }

// Goes on to a hot site, a cold site, a new library and a new program, under a filter that kills for an injected call.
SCENARIO(own) {
  HEAT("stops_before", getpgid(0));
  install_filter(SECCOMP_RET_KILL_PROCESS);
  REPEAT(100) allowed_and_denied();
  REPEAT(100) getppid();
  long (*plugged)(long) = dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged");
  REPEAT(9) plugged(i);
  become("filtered");
}

// Runs the command in the other arguments.
SCENARIO(around) {
  install_filter(SECCOMP_RET_ALLOW);
  CHECK(execv(arguments[2], arguments + 2) == 0);
}
