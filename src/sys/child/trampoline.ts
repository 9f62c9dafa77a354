import { trampolineCalls, trampolineCode, trampolineStep } from "../../abi/trampoline.ts";
import { addressOf, call, callLong, viewMemory, type Word, hasFfi, cString } from "../ffi.ts";
import { struct, u16, u64 } from "../../abi/layout.ts";
import {
  CLONE_VFORK,
  CLONE_VM,
  PROT_READ,
  PROT_WRITE,
  MAP_PRIVATE,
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

/** Written as plain words: a hundred steps through the struct's codec would show in hitctl's start-up time. */
function encodeSteps(steps: readonly Step[]): Buffer {
  const table = Buffer.alloc(steps.length * trampolineStep.size);
  const words = new BigInt64Array(table.buffer, table.byteOffset, table.length / 8);
  steps.forEach(([name, ...args], position) => {
    const number = trampolineCalls[name][process.arch === "x64" ? 0 : 1];
    const plain = [number, ...args].map((word) => (typeof word === "object" ? addressOf(word) : BigInt(word)));
    words.set(plain, (position * trampolineStep.size) / 8);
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

/**
 * A child of the calling thread that makes `steps` in order, whether or not they fail, and then exits with 127.
 * The child starts with every signal blocked. Until it execs it shares this process's memory, so keep the object till then.
 */
export class Trampoline {
  readonly pid: number;
  private readonly table: Buffer;
  private readonly stack = Buffer.alloc(STACK_BYTES);

  /** With `awaitExec`, this returns once the child has made a successful execve or has ended. */
  constructor(
    private readonly steps: readonly Step[],
    { awaitExec }: { awaitExec: boolean },
  ) {
    codeAddress ??= mapCode();
    this.table = encodeSteps([...steps, EXIT_AFTER_LAST_STEP]);
    const stackTop = (addressOf(this.stack) + BigInt(STACK_BYTES)) & ~15n;
    const flags = CLONE_VM | (awaitExec ? CLONE_VFORK : 0) | SIGCHLD;
    // One of Node's handlers must never run in the child.
    const mask = Buffer.alloc(SIGSET_BYTES);
    call("sigprocmask", SIG_SETMASK, Buffer.alloc(SIGSET_BYTES, 0xff), mask);
    try {
      this.pid = call("clone", codeAddress, stackTop, flags, this.table, 0, 0, 0);
    } finally {
      call("sigprocmask", SIG_SETMASK, mask, 0);
    }
  }

  /** The errno of the last step called `name`; 0 if that succeeded or has not returned. */
  errnoOf(name: Step[0]): number {
    const position = this.steps.findLastIndex(([called]) => called === name);
    if (position < 0) return 0;
    const { result } = trampolineStep.decode(this.table, position * trampolineStep.size);
    return result < 0n ? Number(-result) : 0;
  }
}
