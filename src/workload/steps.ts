/** The system calls that turn a copy of hitctl into the process that hitctl was started as. */
import { readdirSync } from "node:fs";
import { bytes, encodeValue, struct, u16, u64 } from "../abi/layout.ts";
import { addressOf, call, cString } from "../sys/ffi.ts";
import { readProc, statusBit } from "../sys/process.ts";
import { stringArray, type Step } from "../sys/child/trampoline.ts";
import { O_NONBLOCK, type Inheritance } from "./inheritance.ts";
import { SHELL, type Program } from "./program.ts";

const F_SETFD = 2;
const F_GETFL = 3;
const F_SETFL = 4;
const RLIMIT_NOFILE = 7;
const SIG_IGN = 1;
const SIG_SETMASK = 2;
const LAST_SIGNAL = 64;
const CAP_SYS_ADMIN = 21;
const PR_SET_NO_NEW_PRIVS = 38;
const SECCOMP_SET_MODE_FILTER = 1;
const SECCOMP_FILTER_FLAG_SPEC_ALLOW = 4;
const FILTER_INSTRUCTION_BYTES = 8;

const kernelSigaction = struct({ handler: u64, rest: bytes(24) });
const rlimit = struct({ soft: u64, hard: u64 });
const sockFprog = struct({ len: u16, filter: u64 });

export function descriptorSteps(inherited: Inheritance, stdoutToStderr: boolean): Step[] {
  const { descriptors, descriptorsComplete, blocking } = inherited;
  // Node fills a closed stdin, stdout or stderr with /dev/null.
  const open = descriptorsComplete ? readdirSync("/proc/self/fd").map(Number) : [0, 1, 2];
  const steps: Step[] = [
    ...open.filter((fd) => !descriptors.includes(fd)).map((fd): Step => ["close", fd]),
    ...descriptors.map((fd): Step => ["fcntl", fd, F_SETFD, 0]),
  ];
  for (const fd of blocking) {
    // Node makes a pipe non-blocking when process.stdout or process.stderr is first used.
    const flags = call("fcntl", fd, F_GETFL, 0);
    if (flags & O_NONBLOCK) steps.push(["fcntl", fd, F_SETFL, flags & ~O_NONBLOCK]);
  }
  if (stdoutToStderr) steps.push(descriptors.includes(2) ? ["dup3", 2, 1, 0] : ["close", 1]);
  return steps;
}

export function limitSteps({ openFiles }: Inheritance): Step[] {
  if (openFiles === undefined) return [];
  const current = rlimit.encode();
  call("getrlimit", RLIMIT_NOFILE, current);
  return [["prlimit64", 0, RLIMIT_NOFILE, rlimit.encode({ soft: openFiles, hard: rlimit.decode(current).hard }), 0]];
}

export function signalSteps({ ignoredSignals, blockedSignals }: Inheritance): Step[] {
  const byDefault = kernelSigaction.encode();
  const ignore = kernelSigaction.encode({ handler: SIG_IGN });
  const steps: Step[] = [];
  for (let signal = 1; signal <= LAST_SIGNAL; signal++) {
    steps.push(["rt_sigaction", signal, (ignoredSignals >> BigInt(signal - 1)) & 1n ? ignore : byDefault, 0, 8]);
  }
  return [...steps, ["rt_sigprocmask", SIG_SETMASK, encodeValue(u64, blockedSignals), 0, 8]];
}

export function seccompSteps(filter: Uint8Array): Step[] {
  // One buffer for the header and the instructions, so that the step keeps both alive.
  const program = Buffer.alloc(sockFprog.size + filter.length);
  program.set(filter, sockFprog.size);
  const address = addressOf(program) + BigInt(sockFprog.size);
  sockFprog.write(program, 0, { len: filter.length / FILTER_INSTRUCTION_BYTES, filter: address });
  const mayFilter = statusBit(readProc("self/status"), "CapEff", CAP_SYS_ADMIN);
  return [
    ...(mayFilter ? [] : [["prctl", PR_SET_NO_NEW_PRIVS, 1] as const]),
    // Without this flag, kernels before 5.16 slow the workload down with speculation mitigations.
    ["seccomp", SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, program],
  ];
}

export function execSteps(program: Program, words: readonly Buffer[], environment: readonly Buffer[]): Step[] {
  const envp = stringArray(environment);
  const direct: Step = ["execve", cString(program.path), stringArray(words), envp];
  if (!program.isBareScript) return [direct];
  const shellWords = [Buffer.from(SHELL), Buffer.from("--"), program.path, ...words.slice(1)];
  return [direct, ["execve", cString(SHELL), stringArray(shellWords), envp]];
}
