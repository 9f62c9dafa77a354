/** The patched system calls of one address space. Each site leads through a stub near its file to its gates. */
import { alignUp } from "../../../abi/layout.ts";
import { isInGates } from "../../../abi/x86-gates.ts";
import { jumpEdits, Stub, SYSCALL, type Edit, type Point } from "../../../abi/x86-patches.ts";
import type { Approach } from "../../../symbols/code/call-sites.ts";
import { writeCode } from "../../../sys/child/code-memory.ts";
import { injector, type Inject } from "../../../sys/child/errand.ts";
import { readMemory } from "../../../sys/child/ptrace.ts";
import { Registers } from "../../../sys/child/registers.ts";
import { mappingsOf, type MemoryMapping } from "../../../sys/proc.ts";
import type { Tracee } from "../tracee.ts";
import type { Gates } from "./gates.ts";
import { editUnderThreads } from "./live-edit.ts";
import { codeIn, isPatchable, type MappedCode } from "./mapped-code.ts";
import { mapCode, PAGE, REACH, roomNear } from "./room.ts";

/** More than the longest approach takes, even if all of it is short branches that grow. */
const APPROACH_BYTES = 192;
const STUB_PAGES = 4 * PAGE;

export interface SiteSources {
  approachTo(mapping: MappedCode, site: number): (Approach & { bias: number; path: string }) | undefined;
  mapGates(tid: number, inject: Inject): Gates | undefined;
}

export class PatchedCalls {
  /** Null once they could not be mapped. */
  private gates: Gates | null | undefined;
  /** By the address of a system call's instruction, whether it leads to gates. */
  private sites = new Map<number, boolean>();
  private points = new Map<number, Point>();
  /** The parts of the stubs' pages that are still free. */
  private rooms: { start: number; end: number }[] = [];
  private revertible: Edit[] = [];
  private isClosed = false;

  constructor(private readonly sources: SiteSources) {}

  copy(): PatchedCalls {
    return Object.assign(new PatchedCalls(this.sources), {
      gates: this.gates && this.gates.copy(),
      sites: new Map(this.sites),
      points: new Map(this.points),
      rooms: this.rooms.map((room) => ({ ...room })),
      revertible: [...this.revertible],
      isClosed: this.isClosed,
    });
  }

  /** For a thread that has just returned from that call. If anything stands in the way, the call goes on stopping. */
  patch(tracee: Tracee, site: number, number: number): void {
    if (this.gates === null || this.isClosed) return;
    if (!this.sites.has(site)) this.sites.set(site, this.leadToGates(tracee, site));
    if (this.sites.get(site)) this.gates?.open(tracee.tid, site, number);
  }

  /** From now on, every call is made from its own site. */
  close(tid: number): void {
    if (!this.isClosed) this.gates?.closeAll(tid);
    this.isClosed = true;
  }

  /** Moves a thread that is in a stub or gate to the same point of the command's own code. */
  leave(tid: number, signal: number): void {
    if (!this.gates) return;
    const registers = new Registers(tid);
    const point = this.points.get(registers.pc);
    if (isInGates(registers.pc)) this.gates.leave(registers, signal);
    else if (point) registers.moveTo(point.origin);
  }

  private leadToGates({ tid, memory }: Tracee, site: number): boolean {
    const mappings = mappingsOf(tid, "utf8");
    const [mapping] = codeIn(tid, mappings, { start: site, end: site + 1 }).filter(isPatchable);
    const approach = mapping && this.sources.approachTo(mapping, site);
    if (!mapping || !approach) return false;
    const { moved, bias, path } = approach;
    const [first, hop] = [
      (moved[0]?.address ?? 0) + bias,
      approach.hop === undefined ? undefined : approach.hop + bias,
    ];
    const has = (address: number, hex: string): boolean =>
      readMemory(tid, BigInt(address), hex.length / 2).toString("hex") === hex;
    // A probe may be in the way, or another site may have taken the padding.
    if (!has(first, moved.map(({ bytes }) => bytes).join("") + SYSCALL.toString("hex"))) return false;
    if (hop !== undefined && !has(hop, "cccccccccc")) return false;

    const inject = injector(tid, site);
    const start = this.roomFor(site, mappings, inject);
    this.gates ??= this.sources.mapGates(tid, inject) ?? null;
    const gate = this.gates?.add(tid, site);
    if (start === undefined || gate === undefined) return false;
    const stub = new Stub(start).move(moved, bias).as(site).hex("ff2500000000").number(gate, 8); // jmp [rip]
    if (!writeCode(tid, start, stub.bytes)) return false;
    for (const [address, point] of stub.points) this.points.set(address, point);

    if (hop !== undefined) this.points.set(hop, { origin: first, pushed: 0 });

    const edits = jumpEdits(first, start, hop);
    const isWritten =
      memory.threads > 1
        ? editUnderThreads(tid, inject, edits, { mapping, path, revertible: this.revertible })
        : edits.every(({ address, code }) => writeCode(tid, address, code));
    // A thread may be between a short jump and its padding.
    if (isWritten && hop === undefined) this.revertible.push(...edits);
    return isWritten;
  }

  private roomFor(site: number, mappings: readonly MemoryMapping[], inject: Inject): number | undefined {
    let room = this.rooms.find(({ start, end }) => start + APPROACH_BYTES <= end && Math.abs(start - site) < REACH);
    if (!room) {
      const start = roomNear(mappings, alignUp(site, PAGE), STUB_PAGES);
      if (start === undefined || !mapCode(inject, start, STUB_PAGES)) return undefined;
      this.rooms.push((room = { start, end: start + STUB_PAGES }));
    }
    return (room.start += APPROACH_BYTES) - APPROACH_BYTES;
  }
}
