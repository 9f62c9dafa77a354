/** The gates of one address space. abi/x86-gates.ts says what a gate is. */
import { constants } from "node:os";
import {
  closedGate,
  Gate,
  GATE_BYTES,
  gateBody,
  GATES,
  isInGates,
  Latch,
  mayBeDenial,
} from "../../../abi/x86-gates.ts";
import { SYSCALL } from "../../../abi/x86-patches.ts";
import { writeCode } from "../../../sys/child/code-memory.ts";
import type { Inject } from "../../../sys/child/errand.ts";
import { Registers } from "../../../sys/child/registers.ts";
import { mapCode, SharedCounters } from "./room.ts";

const COUNTERS = GATES.start + GATES.size;

const addressOf = (index: number): number => GATES.start + index * GATE_BYTES;

export class Gates {
  constructor(
    /** One for each system call's number. */
    private readonly counters: SharedCounters,
    private readonly mayBeDenied: boolean,
    /** A closed gate has no number. */
    private readonly gates: { site: number; number?: number }[] = [],
  ) {}

  /** Undefined if the command cannot have them. */
  static map(tid: number, inject: Inject, counters: SharedCounters, mayBeDenied: boolean): Gates | undefined {
    const isMapped = counters.attach(tid, inject, COUNTERS) && mapCode(inject, GATES.start, GATES.size);
    return isMapped ? new Gates(counters, mayBeDenied) : undefined;
  }

  copy(): Gates {
    return new Gates(this.counters, this.mayBeDenied, [...this.gates]);
  }

  /** Gives the address of a new closed gate, unless there is no room. */
  add(tid: number, site: number): number | undefined {
    const address = addressOf(this.gates.length);
    if (!isInGates(address) || !writeCode(tid, address, closedGate(address, site))) return undefined;
    this.gates.push({ site });
    return address;
  }

  /** Gives the site's last gate to a call. No thread runs its body until the latch has been written. */
  open(tid: number, site: number, number: number): void {
    const index = this.gates.findLastIndex((gate) => gate.site === site);
    const [address, next] = [addressOf(index), this.add(tid, site)];
    if (next === undefined) return;
    const settings = { site, number, next, counter: COUNTERS + SharedCounters.offsetOf(number) };
    this.gates[index] = { site, number };
    if (writeCode(tid, address + Gate.body, gateBody(address, { ...settings, mayBeDenied: this.mayBeDenied })))
      writeCode(tid, address + Gate.latch, Buffer.of(Latch.open));
  }

  closeAll(tid: number): void {
    this.gates.forEach((_, index) => writeCode(tid, addressOf(index) + Gate.latch, Buffer.of(Latch.closed)));
  }

  /**
   * Moves a thread that is in a gate to the same point of its site, where unwinders and handlers expect it. A call that
   * has been counted, but not made, is taken back: the filter will see it there. `signal` is why the thread has stopped.
   */
  leave(registers: Registers, signal: number): void {
    const offset = (registers.pc - GATES.start) % GATE_BYTES;
    const { site, number = 0 } = this.gates[(registers.pc - GATES.start - offset) / GATE_BYTES] ?? {};
    if (site === undefined) return;
    const hasReturned = offset >= Gate.returned && offset < Gate.closed;
    if (hasReturned && this.mayBeDenied) {
      if (signal === constants.signals.SIGSYS) this.counters.takeBack(number);
      // Only the gate can find out whether this call counts.
      else if (offset < Gate.leave && (offset >= Gate.ask || mayBeDenial(Number(registers.get("rax"))))) return;
    }
    if (offset === Gate.syscall) this.counters.takeBack(number);
    registers.moveTo(hasReturned ? site + SYSCALL.length : site);
  }
}

/** For a thread that the filter has stopped in a gate: no other filter has denied its call, so that stays counted. */
export function answerGate(tid: number): void {
  const registers = new Registers(tid);
  const result = (registers.get("orig_rax") ?? 0n) >> 32n;
  // The kernel skips a call whose number has become -1.
  registers.set("rax", result).set("orig_rax", -1);
  registers.moveTo(registers.pc - (registers.pc % GATE_BYTES) + Gate.leave);
}
