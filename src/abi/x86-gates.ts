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
export const Gate = { latch: 1, body: 2, syscall: 21, returned: 23, ask: 55, leave: 75, closed: 87 } as const;
export const Latch = { open: 0, closed: Gate.closed - Gate.body } as const;

/** ENOENT, EINTR, EAGAIN and ETIMEDOUT: how calls fail in the ordinary course, and no answer that filters give. */
const ORDINARY_FAILURES = [-2, -4, -11, -110];
/** Below this are the kernel's own codes for a restart. */
const LOWEST_ERROR = -511;

export const mayBeDenial = (result: number): boolean =>
  result < 0 && result >= LOWEST_ERROR && !ORDINARY_FAILURES.includes(result);

const leave = (stub: Stub, address: number): Stub => stub.hex("48b9").number(address, 8).hex("ffe1"); // mov rcx; jmp rcx

const padTo = (stub: Stub, offset: number): Stub => stub.hex("cc".repeat(stub.start + offset - stub.end));

export const closedGate = (start: number, site: number): Buffer =>
  leave(padTo(new Stub(start).hex("eb").number(Latch.closed, 1), Gate.closed), site).bytes;

export interface GateSettings {
  site: number;
  number: number;
  counter: number;
  next: number;
  /**
   * Whether another filter may deny the call. After one that fails, the gate asks: it begins the call again,
   * with the first result above the number. Either that filter denies it, and the count is taken back, or hitctl's
   * stops it, and hitctl gives the first result without letting it run.
   */
  mayBeDenied: boolean;
}

/** What goes between the latch and the end of a closed gate. */
export function gateBody(start: number, { site, number, counter, next, mayBeDenied }: GateSettings): Buffer {
  const stub = new Stub(start).hex("eb00");
  const shortJump = (opcode: string, offset: number): Stub => stub.hex(opcode).number(start + offset - stub.end - 1, 1);
  stub.hex("3d").number(number, 4).hex("0f85").distance(next); // cmp eax, number; jne next
  stub.increment(counter).hex("0f05");
  if (mayBeDenied) {
    stub.hex("483d").number(LOWEST_ERROR, 4); // cmp rax, LOWEST_ERROR
    shortJump("72", Gate.leave); // jb
    for (const result of ORDINARY_FAILURES) {
      stub.hex("4883f8").number(result, 1); // cmp rax, result
      shortJump("74", Gate.leave); // je
    }
    stub.hex("48c1e020480d").number(number, 4).hex("0f05"); // shl rax, 32; or rax, number; syscall
    stub.hex("f048ff0d").distance(counter); // lock dec [counter]
  }
  return leave(stub, site + 2).bytes.subarray(Gate.body);
}
