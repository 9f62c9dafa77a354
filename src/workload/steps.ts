/** The system calls that turn a copy of hitctl into the process that hitctl was started as. */
import { readdirSync } from "node:fs";
import { bytes, encodeValue, struct, u64 } from "../abi/layout.ts";
import { readProc, statusBit } from "../sys/proc.ts";
import { openFileLimit } from "../sys/process.ts";
import { type Step, seccompStep, execStep } from "../sys/child/trampoline.ts";
import type { Inheritance } from "./inheritance.ts";
import { isBareScript, SHELL } from "./program.ts";
import { F_SETFD, O_NONBLOCK, F_SETFL, RLIMIT_NOFILE, rlimit, SIG_SETMASK } from "../abi/linux.ts";
import { statusFlags } from "../sys/descriptor.ts";

const SIG_IGN = 1;
const LAST_SIGNAL = 64;
const CAP_SYS_ADMIN = 21;
const PR_SET_NO_NEW_PRIVS = 38;

const kernelSigaction = struct({ handler: u64, rest: bytes(24) });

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
    const flags = statusFlags(fd);
    if (flags & O_NONBLOCK) steps.push(["fcntl", fd, F_SETFL, flags & ~O_NONBLOCK]);
  }
  if (stdoutToStderr) steps.push(descriptors.includes(2) ? ["dup3", 2, 1, 0] : ["close", 1]);
  return steps;
}

/** The lowest that the command does not inherit. */
export const spareDescriptor = (inherited: Inheritance, from = 0): number =>
  inherited.descriptors.includes(from) ? spareDescriptor(inherited, from + 1) : from;

export function limitSteps({ openFiles }: Inheritance): Step[] {
  if (openFiles === undefined) return [];
  return [["prlimit64", 0, RLIMIT_NOFILE, rlimit.encode({ ...openFileLimit(), rlim_cur: openFiles }), 0]];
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
  const mayFilter = statusBit(readProc("self/status"), "CapEff", CAP_SYS_ADMIN);
  return [...(mayFilter ? [] : [["prctl", PR_SET_NO_NEW_PRIVS, 1] as const]), seccompStep(filter)];
}

export function execSteps(path: Buffer, words: readonly Buffer[], environment: readonly Buffer[]): Step[] {
  const direct = execStep(path, words, environment);
  if (!isBareScript(path)) return [direct];
  const shellWords = [Buffer.from(SHELL), Buffer.from("--"), path, ...words.slice(1)];
  return [direct, execStep(SHELL, shellWords, environment)];
}
