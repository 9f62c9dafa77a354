import { array, encodeValue, struct, u16, u32, u8, type InputOf } from "../../abi/layout.ts";
import { PROT_EXEC } from "../../abi/linux.ts";
import { auditArchitectures } from "../../abi/ptrace.ts";
import { Gate, GATE_BYTES, GATES } from "../../abi/x86-gates.ts";
import type { Syscall } from "./call-table.ts";

/** If more calls than this are counted at both ends, a filter would save too little for what it costs. */
const MAX_FOLLOWED_CALLS = 64;

/** `unknown` has no number, and the exit of a `restart_syscall` is only understood with that of the call before. */
const needEveryCall = ["unknown", "restart_syscall"];

const sockFilter = struct({ code: u16, jt: u8, jf: u8, k: u32 });
type Instruction = InputOf<typeof sockFilter>;

/** In struct seccomp_data. */
const Offset = { number: 0, architecture: 4, addressLow: 8, addressHigh: 12, thirdArgument: 32 };
const Test = { equals: 0x15, atLeast: 0x35, hasBit: 0x45 };

const load = (offset: number): Instruction => ({ code: 0x20, k: offset });
const keepBits = (mask: number): Instruction => ({ code: 0x54, k: mask });
const TRACE: Instruction = { code: 0x06, k: 0x7ff00000 };
const ALLOW: Instruction = { code: 0x06, k: 0x7fff0000 };

/** `body` must end in an answer. */
const when = (test: number, value: number, body: Instruction[], holds = true): Instruction[] => [
  { code: test, k: value, jt: Number(holds), jf: Number(!holds) },
  { code: 0x05, k: body.length },
  ...body,
];

const unlessFromGate: Instruction[] = [
  load(Offset.addressHigh),
  ...when(Test.equals, GATES.start / 2 ** 32, [TRACE], false),
  load(Offset.addressLow),
  ...when(Test.atLeast, GATES.size, [TRACE]),
  keepBits(GATE_BYTES - 1),
  ...when(Test.equals, Gate.returned, [TRACE], false),
  ALLOW,
];

const ifExecutable = [load(Offset.thirdArgument), ...when(Test.hasBit, PROT_EXEC, [TRACE]), ALLOW];
const [always, never] = [[TRACE], [ALLOW]];

/** Numbers in a row that get the same answer share one test. */
function byNumber(syscalls: Syscall[], hasGates: boolean): Instruction[] {
  const answerTo = (syscall: Syscall | undefined): Instruction[] => {
    if (!syscall || syscall.seen === "never") return never;
    return syscall.seen === "code" ? ifExecutable : hasGates && syscall.abi === "native" ? unlessFromGate : always;
  };
  const numbered = new Map(syscalls.map((syscall) => [syscall.number, syscall]));
  const limit = Math.max(0, ...syscalls.map(({ number = 0 }) => number)) + 1;
  const answerAt = (number: number): Instruction[] => answerTo(numbered.get(number) ?? numbered.get(undefined));
  const changes = Array.from({ length: limit }, (_, i) => i + 1).filter((at) => answerAt(at) !== answerAt(at - 1));
  const tests = changes.flatMap((number) => when(Test.atLeast, number, answerAt(number - 1), false));
  return [load(Offset.number), ...tests, ...answerAt(limit)];
}

/** Whether a filter would spare the command most of its stops. */
export function filterHelps(syscalls: Syscall[]): boolean {
  const followed = syscalls.filter(
    ({ abi, seen, entry, exit }) => abi === "native" && seen === "both" && entry.length + exit.length > 0,
  );
  return followed.length <= MAX_FOLLOWED_CALLS && !followed.some(({ name }) => needEveryCall.includes(name));
}

/** Sends the tracer the calls that it must see. With `hasGates`, none that a gate has counted. */
export function seccompFilter(syscalls: Syscall[], hasGates: boolean): Buffer {
  const forAbi = (abi: Syscall["abi"]): Instruction[] => {
    const architecture = auditArchitectures[process.arch]?.[abi];
    const own = syscalls.filter((syscall) => syscall.abi === abi);
    return architecture === undefined ? [] : when(Test.equals, architecture, byNumber(own, hasGates));
  };
  // The tracer has to say that a call of an unknown ABI was not counted.
  const program = [load(Offset.architecture), ...forAbi("native"), ...forAbi("compat"), TRACE];
  return encodeValue(array(sockFilter, program.length), program);
}
