import { atomicAdd, jumpIf, load, loadMapValue, mov, type Label, type Listing } from "../../abi/bpf-instructions.ts";
import { bytes, i64, struct, u8 } from "../../abi/layout.ts";
import type { Cleanup } from "../../common/cleanup.ts";
import { BpfMap } from "../../sys/kernel/bpf.ts";
import { MemoryMap } from "../../sys/memory-map.ts";

export const GATES = 512;

/** Pinned maps of this layout outlive a release. The tallies have a cache line apart from what every hit reads. */
const layout = struct({
  dropped: i64,
  unreadable: i64,
  /** Hits that a program gave up on, plus the kernel's skips of detached programs, less all that were reset. */
  skipped: i64,
  /** New tasks that could not be marked as in scope. */
  untracked: i64,
  lost: i64,
  spare: bytes(24),
  enabled: u8,
  gates: bytes(GATES),
});

export type Tally = "dropped" | "unreadable" | "skipped" | "untracked" | "lost";

/**
 * The switches and tallies of one counter or notifier, shared with its programs. A rule counts only while its gate is
 * open, so it starts on all its probes at once, and not at all if one of them fails to attach.
 */
export class Status {
  private readonly switches: Uint8Array;
  private readonly tallies: BigInt64Array;

  constructor(
    readonly map: BpfMap,
    cleanup: Cleanup,
  ) {
    cleanup.own(map);
    const { memory } = cleanup.own(new MemoryMap(map.fd, layout.size));
    this.switches = new Uint8Array(memory);
    this.tallies = new BigInt64Array(memory);
  }

  static create(cleanup: Cleanup): Status {
    const map = BpfMap.create({ type: "ARRAY", name: "status", valueSize: layout.size, entries: 1, mmapable: true });
    return new Status(map, cleanup);
  }

  read(tally: Tally): bigint {
    return Atomics.load(this.tallies, layout.offsets[tally] / i64.size);
  }

  add(tally: Tally, amount: bigint): void {
    Atomics.add(this.tallies, layout.offsets[tally] / i64.size, amount);
  }

  setEnabled(enabled: boolean): void {
    Atomics.store(this.switches, layout.offsets.enabled, Number(enabled));
  }

  setGate(gate: number, open: boolean): void {
    Atomics.store(this.switches, layout.offsets.gates + gate, Number(open));
  }

  /** Code that adds 1 to a tally. */
  count(tally: Tally): Listing {
    return [loadMapValue("r1", this.map), mov("r2", 1), atomicAdd("r1", layout.offsets[tally], "r2")];
  }

  /** Code that goes on only if all these switches are on: the object's own, or a rule's gate. */
  admit(switches: ("enabled" | number)[], closed: Label): Listing {
    const offsets = switches.map((name) => (name === "enabled" ? layout.offsets.enabled : layout.offsets.gates + name));
    return [
      loadMapValue("r1", this.map),
      offsets.map((offset) => [load(1, "r2", "r1", offset), jumpIf("r2", "==", 0, closed)]),
    ];
  }
}
