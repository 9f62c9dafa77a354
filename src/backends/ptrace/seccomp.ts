import { array, encodeValue, struct, u16, u32, u8, type InputOf } from "../../abi/layout.ts";
import { auditArchitectures } from "../../abi/ptrace.ts";
import { forkCalls } from "../../abi/ptrace.ts";
import type { Syscall } from "./call-table.ts";

/** Past this many names, every call is stopped. */
export const MAX_FILTERED_CALLS = 64;

/** Stopped even when not counted, to notice a debugger or a child that evades tracing. */
const alwaysWatched = ["ptrace", ...forkCalls];

/** `unknown` has no number, and a `restart_syscall` is only understood together with the call that it restarts. */
const needEveryCall = ["unknown", "restart_syscall"];

const sockFilter = struct({ code: u16, jt: u8, jf: u8, k: u32 });
type Instruction = InputOf<typeof sockFilter>;

const NUMBER_OFFSET = 0;
const ARCHITECTURE_OFFSET = 4;
const SECCOMP_RET_TRACE = 0x7ff00000;
const SECCOMP_RET_ALLOW = 0x7fff0000;

const load = (offset: number): Instruction => ({ code: 0x20, k: offset });
const skipUnless = (value: number, count: number): Instruction => ({ code: 0x15, jf: count, k: value });
const answer = (action: number): Instruction => ({ code: 0x06, k: action });

function forArchitecture(architecture: number | undefined, syscalls: Syscall[]): Instruction[] {
  if (architecture === undefined) return [];
  const tests = syscalls.flatMap(({ number }) =>
    number === undefined ? [] : [skipUnless(number, 1), answer(SECCOMP_RET_TRACE)],
  );
  const body = [load(NUMBER_OFFSET), ...tests, answer(SECCOMP_RET_ALLOW)];
  return [skipUnless(architecture, body.length), ...body];
}

/** A filter that sends just the counted calls to the tracer; undefined if it has to see them all. */
export function seccompFilter(syscalls: Syscall[], alsoWatched: readonly string[] = []): Buffer | undefined {
  const counted = new Set(syscalls.filter(({ entry, exit }) => entry.length + exit.length > 0).map(({ name }) => name));
  if (counted.size > MAX_FILTERED_CALLS || needEveryCall.some((name) => counted.has(name))) return undefined;
  const stopped = (wanted: Syscall["abi"]): Syscall[] =>
    syscalls.filter(
      ({ name, abi }) => abi === wanted && (counted.has(name) || [...alwaysWatched, ...alsoWatched].includes(name)),
    );
  const architectures = auditArchitectures[process.arch];
  const program = [
    load(ARCHITECTURE_OFFSET),
    ...forArchitecture(architectures?.native, stopped("native")),
    ...forArchitecture(architectures?.compat, stopped("compat")),
    // A call of an unknown ABI: the tracer has to say that it was not counted.
    answer(SECCOMP_RET_TRACE),
  ];
  return encodeValue(array(sockFilter, program.length), program);
}
