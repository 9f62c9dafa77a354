import { trampolineCalls, trampolineCode, trampolineStep } from "../../abi/trampoline.ts";
import { addressOf, call, callLong, viewMemory, type Word, hasFfi, cString } from "../ffi.ts";
import { struct, u16, u64 } from "../../abi/layout.ts";
import {
  AT_FDCWD,
  CLONE_VFORK,
  CLONE_VM,
  PROT_READ,
  PROT_WRITE,
  MAP_PRIVATE,
  MAP_SHARED,
  MAP_ANONYMOUS,
  PROT_EXEC,
  SIG_SETMASK,
} from "../../abi/linux.ts";

/** A system call for a new process to make. */
export type Step = readonly [name: keyof typeof trampolineCalls, ...args: Word[]];

const SIGCHLD = 17;
const SIGSET_BYTES = 128;
const STACK_BYTES = 256;
const SECCOMP_SET_MODE_FILTER = 1;
const SECCOMP_FILTER_FLAG_SPEC_ALLOW = 4;
const FILTER_INSTRUCTION_BYTES = 8;
const sockFprog = struct({ len: u16, filter: u64 });
const EXIT_AFTER_LAST_STEP: Step = ["exit_group", 127];

export const hasTrampoline = (): boolean =>
  process.platform === "linux" && ["x64", "arm64"].includes(process.arch) && hasFfi();

let codeAddress: bigint | undefined;

function mapCode(): bigint {
  const code = trampolineCode(process.arch === "x64" ? "x64" : "arm64");
  const address = callLong("mmap", 0, code.length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  new Uint8Array(viewMemory(address, code.length)).set(code);
  call("mprotect", address, code.length, PROT_READ | PROT_EXEC);
  return address;
}

let sharedTables: FinalizationRegistry<[address: bigint, size: number]> | undefined;

/** A copy that a child with memory of its own shares with this process. It lasts as long as `owner`. */
function sharedCopy(table: Buffer, owner: object): Buffer {
  const address = callLong("mmap", 0, table.length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  sharedTables ??= new FinalizationRegistry((mapping) => call("munmap", ...mapping));
  sharedTables.register(owner, [address, table.length]);
  const copy = Buffer.from(viewMemory(address, table.length));
  copy.set(table);
  return copy;
}

/** Written as plain words: a hundred steps through the struct's codec would show in hitctl's start-up time. */
function encodeSteps(steps: readonly Step[], vital: readonly Step[]): Buffer {
  const table = Buffer.alloc(steps.length * trampolineStep.size);
  const words = new BigInt64Array(table.buffer, table.byteOffset, table.length / 8);
  steps.forEach((step, position) => {
    const [name, ...args] = step;
    const start = position * trampolineStep.size;
    const number = trampolineCalls[name][process.arch === "x64" ? 0 : 1];
    const plain = [number, ...args].map((word) => (typeof word === "object" ? addressOf(word) : BigInt(word)));
    words.set(plain, start / 8);
    if (!vital.includes(step)) return;
    const toLastStep = (steps.length - position - 2) * trampolineStep.size;
    words[(start + trampolineStep.offsets.skip) / 8] = BigInt(toLastStep);
  });
  return table;
}

/** A NULL-terminated array of C strings, followed in the same buffer by the strings. */
function stringArray(strings: readonly Uint8Array[]): Buffer {
  let offset = (strings.length + 1) * 8;
  const buffer = Buffer.alloc(strings.reduce((size, { length }) => size + length + 1, offset));
  const base = addressOf(buffer);
  strings.forEach((text, position) => {
    buffer.writeBigUInt64LE(base + BigInt(offset), position * 8);
    buffer.set(text, offset);
    offset += text.length + 1;
  });
  return buffer;
}

export const execStep = (
  path: Uint8Array | string,
  words: readonly Uint8Array[],
  environment: readonly Uint8Array[],
): Step => ["execve", cString(path), stringArray(words), stringArray(environment)];

export const accessStep = (path: Uint8Array, mode: number): Step => ["faccessat", AT_FDCWD, cString(path), mode];

/** Installs classic BPF instructions as a seccomp filter. */
export function seccompStep(filter: Uint8Array): Step {
  // One buffer for the header and the instructions, so that the step keeps both alive.
  const program = Buffer.alloc(sockFprog.size + filter.length);
  program.set(filter, sockFprog.size);
  const address = addressOf(program) + BigInt(sockFprog.size);
  sockFprog.write(program, 0, { len: filter.length / FILTER_INSTRUCTION_BYTES, filter: address });
  // Without this flag, kernels before 5.16 slow the workload down with speculation mitigations.
  return ["seccomp", SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, program];
}

export interface TrampolineOptions {
  /** Return only once the child has made a successful execve or has ended. */
  awaitExec: boolean;
  /**
   * Those of the steps that give up privilege. If one fails, the child exits. Such a child gets a copy of this process's
   * memory: a change of ids would make shared memory undumpable for both.
   */
  dropping?: readonly Step[];
}

/**
 * A child of the calling thread that makes `steps` in order, whether or not they fail, and then exits with 127.
 * The child starts with every signal blocked. Until it execs it shares memory with this process, so keep the object till then.
 */
export class Trampoline {
  readonly pid: number;
  private readonly table: Buffer;
  private readonly stack = Buffer.alloc(STACK_BYTES);

  constructor(
    private readonly steps: readonly Step[],
    { awaitExec, dropping = [] }: TrampolineOptions,
  ) {
    codeAddress ??= mapCode();
    const table = encodeSteps([...steps, EXIT_AFTER_LAST_STEP], dropping);
    const sharesMemory = dropping.length === 0;
    this.table = sharesMemory ? table : sharedCopy(table, this);
    const stackTop = (addressOf(this.stack) + BigInt(STACK_BYTES)) & ~15n;
    const flags = (sharesMemory ? CLONE_VM : 0) | (awaitExec ? CLONE_VFORK : 0) | SIGCHLD;
    // One of Node's handlers must never run in the child.
    const mask = Buffer.alloc(SIGSET_BYTES);
    call("sigprocmask", SIG_SETMASK, Buffer.alloc(SIGSET_BYTES, 0xff), mask);
    try {
      this.pid = call("clone", codeAddress, stackTop, flags, this.table, 0, 0, 0);
    } finally {
      call("sigprocmask", SIG_SETMASK, mask, 0);
    }
  }

  /** The errno of a step, or of the last one with a name; 0 if that succeeded or has not returned. */
  errnoOf(wanted: Step | Step[0]): number {
    const position = this.steps.findLastIndex((step) => step === wanted || step[0] === wanted);
    if (position < 0) return 0;
    const { result } = trampolineStep.decode(this.table, position * trampolineStep.size);
    return result < 0n ? Number(-result) : 0;
  }
}
