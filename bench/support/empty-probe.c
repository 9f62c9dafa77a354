// Runs a command with a program that does nothing on sys_enter: the least that any probe can cost.
#include <linux/bpf.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
  struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV}, {.code = BPF_JMP | BPF_EXIT}};
  union bpf_attr load = {
      .prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT, .insn_cnt = 2, .insns = (long)code, .license = (long)"Dual MIT/GPL"};
  static union bpf_attr attach;
  attach.raw_tracepoint.name = (long)"sys_enter";
  attach.raw_tracepoint.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
  if (argc < 2 || syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof attach) < 0) return perror("bpf"), 1;
  if (fork() == 0) execvp(argv[1], argv + 1), _exit(127);
  int status;
  wait(&status);
  return status != 0;
}
