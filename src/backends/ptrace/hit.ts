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
import { lookUp, processText, type Lookup } from "./values.ts";

/** A function's or marker's arguments go by their positions, as a system call's do. */
export type Field = SyscallField;

/** What is kept of a hit for the one that ends it. */
export interface Start {
  time: bigint;
  /** By their names at the end, such as `start.fd`. */
  values: ReadonlyMap<string, bigint | Buffer | null>;
}

/** Takes the stack of a hit. Only a query with a stack loads one. */
export interface HitStacks {
  stack(hit: StoppedHit): Stack;
  caller(hit: StoppedHit): string;
  /** Some process may have other code now. */
  forgetMappings(): void;
  caveats(): Caveat[];
  close(): void;
}

/** Shared by the hits of one thread, whose process never changes and is slow to look up. */
export interface Known {
  pid?: bigint | null;
  stacks?: HitStacks;
}

/** Where the thread stands: in a system call, in a probed function, at its return instruction, or back in its caller. */
export type HitPlace = "syscall" | "inside" | "leaving" | "left";

export const NO_VALUES: Start["values"] = new Map();

/** A hit whose values are read while its thread is stopped. */
export abstract class StoppedHit implements Hit<Field> {
  abstract readonly place: HitPlace;
  /** Null until it has returned, and if it could not be read. */
  ret: bigint | null = null;
  /** When hitctl saw its latest stop, on a clock that never steps. */
  time = process.hrtime.bigint();
  /** What the hit is paired with: its call's own entry, unless `--since` says otherwise. */
  start: Start | null = { time: this.time, values: NO_VALUES };
  private stacks: { caller?: string; ustack?: Stack } | undefined;

  constructor(
    public tid: number,
    readonly known: Known,
  ) {}

  protected abstract read(source: number | "nr"): bigint | null;

  private ofStart(name: string): bigint | Buffer | null {
    if (!this.start) return null;
    return this.start.values.has(name) ? (this.start.values.get(name) ?? null) : this.time - this.start.time;
  }

  integerField({ name, source, type, needsStart }: Field): bigint | null {
    if (needsStart) return this.ofStart(name) as bigint | null;
    if (source === "unavailable" || type.kind !== "integer") return null;
    const value = source === "ret" ? this.ret : this.read(source);
    if (value === null) return null;
    return type.signed ? BigInt.asIntN(type.bits, value) : BigInt.asUintN(type.bits, value);
  }

  stringField({ name, source, needsStart }: Field): Buffer | null {
    if (needsStart) return this.ofStart(name) as Buffer | null;
    return typeof source === "number" ? this.stringAt("user", this.read(source) ?? 0n) : null;
  }

  /** Fewer bytes where the mapping ends. */
  bytesAt(memory: Memory, address: bigint, size: number): Buffer {
    return memory === "kernel" ? Buffer.alloc(0) : readMemory(this.tid, address, size);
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

  processText(term: ProcessTerm<Field>): Buffer | null {
    return processText(this, term);
  }

  stack(kind: StackKind): Value {
    const stacks = this.known.stacks as HitStacks;
    if (kind === "caller") return this.stacks?.caller ?? stacks.caller(this);
    return this.stacks?.ustack ?? stacks.stack(this);
  }

  /** For a hit that is counted later, when the thread may be elsewhere. */
  keepStacks(): void {
    const { stacks } = this.known;
    this.stacks = { caller: stacks?.caller(this), ustack: stacks?.stack(this) };
  }

  context(name: IntegerContext): bigint | null {
    return name === "pid" ? (this.known.pid ??= readContext(this.tid, name)) : readContext(this.tid, name);
  }

  comm(): Buffer | null {
    return commOf(this.tid) ?? null;
  }
}
