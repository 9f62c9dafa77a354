/**
 * A gate counts one system call of one site and makes it, from the only addresses that hitctl's seccomp filter lets
 * pass. It uses no stack, and no registers but those that the call destroys. A site's gates form a chain, whose last is
 * always closed: a closed gate leads back to the site's own instruction, where the filter stops the thread.
 */
import { Stub } from "./x86-patches.ts";

/** ThreadSanitizer aborts at a mapping in most other places. Position-independent programs are loaded above it. */
export const GATES = { start: 0x5500_0000_0000, size: 1 << 18 };
export const GATE_BYTES = 128;

export const isInGates = (address: number): boolean => address >= GATES.start && address < GATES.start + GATES.size;

/** Offsets in a gate. `latch` is the distance of a short jump, so one byte opens or closes the gate. */
export const Gate = { latch: 1, body: 2, syscall: 21, returned: 23, uncounted: 72, closed: 77 } as const;
export const Latch = { open: 0, closed: Gate.closed - Gate.body } as const;

/** EPERM, EACCES and ENOSYS: what seccomp filters answer. */
export const DENIALS = [-1, -13, -38];

const DECREMENT_BYTES = 8;

const leave = (stub: Stub, address: number): Stub => stub.hex("48b9").number(address, 8).hex("ffe1"); // mov rcx; jmp rcx

const padTo = (stub: Stub, offset: number): Stub => stub.hex("cc".repeat(stub.start + offset - stub.end));

export const closedGate = (start: number, site: number): Buffer =>
  leave(padTo(new Stub(start).hex("eb").number(Latch.closed, 1), Gate.closed), site).bytes;

export interface GateSettings {
  site: number;
  number: number;
  counter: number;
  next: number;
  /** Whether another filter may deny the call. One that fails as if so is made again at its site, where that shows. */
  mayBeDenied: boolean;
}

/** What goes between the latch and the end of a closed gate. */
export function gateBody(start: number, { site, number, counter, next, mayBeDenied }: GateSettings): Buffer {
  const again = start + Gate.uncounted - DECREMENT_BYTES;
  const stub = new Stub(start).hex("eb00");
  stub.hex("3d").number(number, 4).hex("0f85").distance(next); // cmp eax, number; jne next
  stub.increment(counter).hex("0f05");
  for (const result of mayBeDenied ? DENIALS : []) {
    stub.hex("4883f8").number(result, 1); // cmp rax, result
    stub.hex("74").number(again - stub.end - 1, 1); // je again
  }
  padTo(leave(stub, site + 2), again - start);
  stub.hex("f048ff0d").distance(counter).hex("b8").number(number, 4); // lock dec [counter]; mov eax, number
  return stub.bytes.subarray(Gate.body);
}
