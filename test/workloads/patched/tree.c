// Known numbers of calls, all over a process tree.
#include "scenarios.h"

PROBED long counted(long x) { return x * 1000003 + 1; }
PROBED long counted_never(long x) { return x * 1000033 + 2; }

static void call(long times) { REPEAT(times) CHECK(counted(i) == i * 1000003 + 1); }

SCENARIO(hot) { HEAT("stops", counted(i)); }

static void *call_200(void *unused) {
  call(200);
  return unused;
}

SCENARIO(threads) { in_threads(4, call_200); }

static void *call_a_million(void *unused) {
  call(1000000);
  return unused;
}

SCENARIO(contention) {
  pid_t child = fork();
  in_threads(2, call_a_million);
  if (child == 0) _exit(0);
  await_child();
}

// Eight processes make 10 calls each, after one call that they all inherit.
SCENARIO(forks) {
  int children = 0;
  call(1);
  REPEAT(3) children = fork() == 0 ? 0 : children + 1;
  call(10);
  REPEAT(children) await_child();
}

SCENARIO(seven) { call(7); }

// Five times: 3 calls in the parent's memory, 7 after the exec, and 1 in the parent.
SCENARIO(vforks) {
  REPEAT(5) {
    if (vfork() == 0) {
      call(3);
      become("seven");
    }
    await_child();
    call(1);
  }
}

static void *exec_seven(void *unused) {
  call(20);
  become("seven");
  return unused;
}

SCENARIO(exec_in_thread) {
  call(100);
  in_threads(1, exec_seven);
}

// The child makes 50 calls before the command ends, and more when it gets a byte on stdin.
SCENARIO(survivor) {
  int ready[2];
  char byte;
  CHECK(pipe(ready) == 0);
  if (fork() != 0) {
    CHECK(read(ready[0], &byte, 1) == 1);
    return;
  }
  call(50);
  printf("left %d\n", getpid());
  CHECK(write(ready[1], "", 1) == 1 && read(0, &byte, 1) == 1);
  call(50);
  in_threads(2, call_200);
  printf("survivor's code:");
  REPEAT(5) printf(" %02x", ((volatile unsigned char *)counted)[i]);
  printf("\n");
}
