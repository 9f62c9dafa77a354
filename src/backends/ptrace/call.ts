import { constants } from "node:os";
import { PROT_EXEC } from "../../abi/linux.ts";
import { mappingCalls } from "../../abi/ptrace.ts";
import type { Caveat } from "../../counting/caveats.ts";
import type { Stack, StackKind } from "../../query/stack.ts";
import type { Value } from "../../query/value.ts";
import type { Hit } from "../../query/expression/evaluate.ts";
import type { IntegerType } from "../../query/event.ts";
import type { IntegerContext, Memory, ProcessTerm } from "../../query/expression/typed.ts";
import type { SyscallField } from "../../query/syscall-events.ts";
import { MAX_STRING_BYTES } from "../../common/text.ts";
import { readMemory } from "../../sys/child/ptrace.ts";
import { commOf } from "../../targets/processes.ts";
import { readContext } from "./contexts.ts";
import type { Syscall } from "./call-table.ts";
import { lookUp, processText, type Lookup } from "./values.ts";

export const EINTR_RESULT = BigInt(-constants.errno.EINTR);

const NO_VALUES: Start["values"] = new Map();

const execCalls = ["execve", "execveat"];

/** A sigreturn only hands back another call's result, and a close that fails has closed its descriptor. */
const unrepeatableCalls = ["rt_sigreturn", "sigreturn", "close"];

/** What `--since` keeps of a start. */
export interface Start {
  time: bigint;
  /** By their names at the end, such as `start.fd`. */
  values: ReadonlyMap<string, bigint | Buffer | null>;
}

/** Takes the stack of a call whose thread is stopped. Only a query with a stack loads one. */
export interface CallStacks {
  stack(call: Call): Stack;
  caller(call: Call): string;
  /** Some process may have other code now. */
  forgetMappings(): void;
  caveats(): Caveat[];
  close(): void;
}

/** One system call of one thread, from its entry to its exit. Its values are read while the thread is stopped. */
export class Call implements Hit<SyscallField> {
  /** Null until it has returned, and if it could not be read. */
  ret: bigint | null = null;
  /** When hitctl saw its latest stop, on a clock that never steps. */
  time = process.hrtime.bigint();
  /** What the hit is paired with: the call's own entry, unless `--since` says otherwise. */
  start: Start | null = { time: this.time, values: NO_VALUES };
  /** Whether the kernel has reported a child that this call made. */
  forked = false;
  /** Read at the entry, because a successful execve takes the memory with it. */
  readonly execPath: Buffer | null = null;
  private stacks: { caller?: string; ustack?: Stack } = {};

  constructor(
    public tid: number,
    readonly syscall: Syscall,
    readonly number: number,
    private readonly registers: BigInt64Array,
    /** Shared by the calls of one thread, whose process never changes and is slow to look up. */
    readonly known: { pid?: bigint | null; stacks?: CallStacks } = {},
  ) {
    if (syscall.name === "execve") this.execPath = this.stringAt("user", this.register(0));
    if (syscall.keptByClose) {
      const values = new Map(
        syscall.keptByClose.map((one) => [one.name, this.lookUp(one, BigInt.asUintN(32, this.register(0)))]),
      );
      this.start = { time: this.time, values };
    }
  }

  /** Whether EINTR from this call means that it was interrupted, and did nothing. */
  get isRestartable(): boolean {
    return !unrepeatableCalls.includes(this.syscall.name);
  }

  /** The same call as it returns in the child that it made. */
  inChild(tid: number, known: Call["known"]): Call {
    const call = new Call(tid, this.syscall, this.number, this.registers, known);
    call.start = this.start;
    call.returns(0n);
    return call;
  }

  returns(ret: bigint | null): void {
    this.ret = ret;
    this.time = process.hrtime.bigint();
  }

  private ofStart(name: string): bigint | Buffer | null {
    if (!this.start) return null;
    return this.start.values.has(name) ? (this.start.values.get(name) ?? null) : this.time - this.start.time;
  }

  /** Unsigned. */
  register(position: number): bigint {
    return BigInt.asUintN(this.syscall.abi === "compat" ? 32 : 64, this.registers[position] ?? 0n);
  }

  integerField({ name, source, type, needsStart }: SyscallField): bigint | null {
    if (needsStart) return this.ofStart(name) as bigint | null;
    if (source === "unavailable" || type.kind !== "integer") return null;
    if (source === "nr") return BigInt(this.number);
    const value = source === "ret" ? this.ret : this.register(source);
    if (value === null) return null;
    return type.signed ? BigInt.asIntN(type.bits, value) : BigInt.asUintN(type.bits, value);
  }

  stringField({ name, source, needsStart }: SyscallField): Buffer | null {
    if (needsStart) return this.ofStart(name) as Buffer | null;
    if (typeof source !== "number") return null;
    return source === 0 && this.execPath ? this.execPath : this.stringAt("user", this.register(source));
  }

  /** Fewer bytes where the mapping ends. A successful exec has freed the caller's memory. */
  bytesAt(memory: Memory, address: bigint, size: number): Buffer {
    const isGone = memory === "kernel" || (this.ret === 0n && execCalls.includes(this.syscall.name));
    return isGone ? Buffer.alloc(0) : readMemory(this.tid, address, size);
  }

  stringAt(memory: Memory, address: bigint, length = MAX_STRING_BYTES + 1): Buffer | null {
    const bytes = this.bytesAt(memory, address, length);
    const end = bytes.indexOf(0);
    if (end >= 0) return bytes.subarray(0, end);
    return bytes.length === length ? bytes : null;
  }

  integerAt(memory: Memory, address: bigint, { bits, signed }: IntegerType): bigint | null {
    const bytes = this.bytesAt(memory, address, bits / 8);
    if (bytes.length < bits / 8) return null;
    return (signed ? BigInt.asIntN : BigInt.asUintN)(bits, Buffer.concat([bytes], 8).readBigUInt64LE());
  }

  lookUp(term: Lookup, operand: bigint): Buffer | null {
    return lookUp(this, term, operand);
  }

  processText(term: ProcessTerm<SyscallField>): Buffer | null {
    return processText(this, term);
  }

  stack(kind: StackKind): Value {
    const stacks = this.known.stacks as CallStacks;
    if (kind === "caller") return this.stacks.caller ?? stacks.caller(this);
    return this.stacks.ustack ?? stacks.stack(this);
  }

  /** For an exit that is counted later, when the thread may be elsewhere. */
  keepStacks(): void {
    const { stacks } = this.known;
    this.stacks = { caller: stacks?.caller(this), ustack: stacks?.stack(this) };
  }

  /** Whether it may have given its process other code. */
  get hasMappedCode(): boolean {
    const { name } = this.syscall;
    return (
      mappingCalls.includes(name) && (!/^mmap|mprotect$/.test(name) || (this.register(2) & BigInt(PROT_EXEC)) !== 0n)
    );
  }

  context(name: IntegerContext): bigint | null {
    return name === "pid" ? (this.known.pid ??= readContext(this.tid, name)) : readContext(this.tid, name);
  }

  comm(): Buffer | null {
    return commOf(this.tid) ?? null;
  }
}
