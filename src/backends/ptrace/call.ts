import { constants } from "node:os";
import { CLONE_THREAD, CLONE_VFORK, CLONE_VM, PROT_EXEC } from "../../abi/linux.ts";
import { execCalls, mappingCalls, protectingCalls } from "../../abi/ptrace.ts";
import { integerType } from "../../query/event.ts";
import type { Memory } from "../../query/expression/typed.ts";
import type { Syscall } from "./call-table.ts";
import { StoppedHit, type Field, type Known } from "./hit.ts";

export const EINTR_RESULT = BigInt(-constants.errno.EINTR);

/** A sigreturn only hands back another call's result, and a close that fails has closed its descriptor. */
const unrepeatableCalls = ["rt_sigreturn", "sigreturn", "close"];

export interface CallEntry {
  syscall: Syscall;
  number: number;
  registers: BigInt64Array;
  /** Of the instruction after the call's. */
  returnAddress: number;
}

/** One system call of one thread, from its entry to its exit. */
export class Call extends StoppedHit {
  readonly place = "syscall";
  readonly syscall: Syscall;
  /** Whether the kernel has reported a child that this call made. */
  forked = false;
  /** Read at the entry, because a successful execve takes the memory with it. */
  readonly execPath: Buffer | null = null;
  /** Of a call that forks. */
  readonly cloneFlags: number = 0;

  constructor(
    tid: number,
    readonly entry: CallEntry,
    known: Known,
  ) {
    super(tid, known);
    const { name, keptByClose } = (this.syscall = entry.syscall);
    if (name === "execve") this.execPath = this.stringAt("user", this.register(0));
    else if (name === "vfork") this.cloneFlags = CLONE_VM | CLONE_VFORK;
    else if (name === "clone") this.cloneFlags = Number(BigInt.asUintN(32, this.register(0)));
    else if (name === "clone3")
      this.cloneFlags = Number(
        this.integerAt("user", this.register(0), integerType(32, false)) ?? CLONE_VM | CLONE_THREAD,
      );
    if (keptByClose) {
      const values = new Map(
        keptByClose.map((one) => [one.name, this.lookUp(one, BigInt.asUintN(32, this.register(0)))]),
      );
      this.start = { time: this.time, values };
    }
  }

  /** Whether EINTR from this call means that it was interrupted, and did nothing. */
  get isRestartable(): boolean {
    return !unrepeatableCalls.includes(this.syscall.name);
  }

  /** Whether it is a vfork, which cannot be interrupted until its child has made an exec or ended. */
  get awaitsChild(): boolean {
    return this.forked && (this.cloneFlags & CLONE_VFORK) !== 0;
  }

  /** The same call as it returns in the child that it made. */
  inChild(tid: number, known: Known): Call {
    const call = new Call(tid, this.entry, known);
    call.start = this.start;
    call.returns(0n);
    return call;
  }

  returns(ret: bigint | null): void {
    this.ret = ret;
    this.time = process.hrtime.bigint();
  }

  /** Unsigned. */
  register(position: number): bigint {
    return BigInt.asUintN(this.syscall.abi === "compat" ? 32 : 64, this.entry.registers[position] ?? 0n);
  }

  protected read(source: number | "nr"): bigint {
    return source === "nr" ? BigInt(this.entry.number) : this.register(source);
  }

  override stringField(field: Field): Buffer | null {
    return field.source === 0 && this.execPath ? this.execPath : super.stringField(field);
  }

  /** A successful exec has freed the caller's memory. */
  override bytesAt(memory: Memory, address: bigint, size: number): Buffer {
    const isGone = this.ret === 0n && execCalls.includes(this.syscall.name);
    return isGone ? Buffer.alloc(0) : super.bytesAt(memory, address, size);
  }

  /** Whether it may have given its process other code. */
  get hasMappedCode(): boolean {
    const { name } = this.syscall;
    return protectingCalls.includes(name) ? (this.register(2) & BigInt(PROT_EXEC)) !== 0n : mappingCalls.includes(name);
  }
}
