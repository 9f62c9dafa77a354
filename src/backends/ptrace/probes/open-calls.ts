/** Tells which hits of a return probe's sites are returns of its function. `ExitRole` says what each kind of site is. */
import { readMemory } from "../../../sys/child/ptrace.ts";
import type { Registers } from "../../../sys/child/registers.ts";
import type { Start } from "../hit.ts";
import { MAX_STARTS } from "../starts.ts";
import type { Hook } from "./file-probes.ts";

/** In Go's `g`, which r14 points to. */
const GO_STACK_TOP = 8;

const isX86 = process.arch === "x64";

export interface Ended {
  hook: Hook;
  start: Start | null;
}

function wordAt(tid: number, address: number, bits: 32 | 64): number {
  const bytes = readMemory(tid, BigInt(address), bits / 8);
  return Number(BigInt.asUintN(48, Buffer.concat([bytes], 8).readBigUInt64LE()));
}

/** Where the call whose frame is on top of the stack returns to. */
export const returnAddressOf = (registers: Registers, bits: 32 | 64): number =>
  isX86 ? wordAt(registers.tid, registers.sp, bits) : Number(BigInt.asUintN(48, registers.get("x30") ?? 0n));

/** A goroutine's stack may move during a call, but the frame's distance from its top stays. */
function frameOf(registers: Registers, { site: { entry, exit } }: Hook): string {
  if (!entry?.inGoroutine && exit?.frames !== "goroutine") return `${registers.sp}`;
  const goroutine = Number(registers.get("r14"));
  return `${goroutine} ${wordAt(registers.tid, goroutine + GO_STACK_TOP, 64) - registers.sp}`;
}

/** A call that was thrown out stays, until another takes its place or it is the oldest in a full table. */
function keep<T>(table: Map<string, T>, key: string, value: T): void {
  table.delete(key);
  table.set(key, value);
  if (table.size > 4 * MAX_STARTS) table.delete(table.keys().next().value ?? "");
}

/** The calls that have begun in one address space. */
export class OpenCalls {
  private starts = new Map<string, Start>();
  /** Those that may end at a shared return. `isJumping` is set between a tail call and its arrival. */
  private tracked = new Map<string, { returnAddress: number; isJumping: boolean }>();
  /** Those whose end shows only in their caller, by the frame and return address, and then by function. */
  private awaited = new Map<string, ReadonlyMap<number, Ended>>();

  /** A forked child returns from its parent's calls. */
  copy(): OpenCalls {
    const { starts, tracked, awaited } = this;
    return Object.assign(new OpenCalls(), {
      starts: new Map(starts),
      tracked: new Map(tracked),
      awaited: new Map(awaited),
    });
  }

  begin(registers: Registers, hook: Hook, bias: number, start: Start): void {
    keep(this.starts, `${hook.function + bias} ${frameOf(registers, hook)}`, start);
  }

  /**
   * Gives the call that ends at this hit, if one does. A return instruction that other functions share ends only a call
   * that is tracked here. At a `swap` site the call is put among those that `take` finds in the caller.
   */
  pass(registers: Registers, hook: Hook, bias: number, bits: 32 | 64): Ended | undefined {
    const { role, frames } = hook.site.exit ?? {};
    const key = `${hook.function + bias} ${frameOf(registers, hook)}`;
    const call = this.tracked.get(key);
    const returnAddress = frames || role === "swap" ? returnAddressOf(registers, bits) : 0;
    this.tracked.delete(key);
    if (role === "entry") keep(this.tracked, key, { returnAddress, isJumping: true });
    // A call that arrives unannounced is a new one, of the function that the probed one only jumps to.
    if (call && (role === "jump" || (role === "arrival" && call.isJumping)))
      this.tracked.set(key, { ...call, isJumping: role === "jump" });
    const ends = role === "return" || role === "swap" || (role === "shared" && call?.returnAddress === returnAddress);
    if (!ends) return undefined;
    const ended = { hook, start: this.starts.get(key) ?? null };
    this.starts.delete(key);
    if (role !== "swap") return ended;
    const frame = `${registers.sp} ${returnAddress}`;
    keep(this.awaited, frame, new Map(this.awaited.get(frame)).set(hook.function + bias, ended));
    return undefined;
  }

  /**
   * Takes the calls that were to return to `address`, for a thread that is in their caller again. They have returned
   * if it is at that address, and were thrown out otherwise.
   */
  take(registers: Registers, address: number, bits: 32 | 64): Ended[] {
    // A 32-bit function that returns a struct takes one more word off the stack.
    const popped = !isX86 ? [0] : bits === 64 ? [8] : [4, 8];
    return popped.flatMap((size) => {
      const frame = registers.sp - size;
      const calls = this.awaited.get(`${frame} ${address}`);
      this.awaited.delete(`${frame} ${address}`);
      // A handler of an exception has made calls of its own since.
      return calls && (!isX86 || wordAt(registers.tid, frame, bits) === address) ? [...calls.values()].reverse() : [];
    });
  }
}
