import { atomicAdd, jumpIf, load, loadMapValue, mov, type Label, type Listing } from "../../../abi/bpf-instructions.ts";
import { bytes, i64, struct, u8 } from "../../../abi/layout.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { BpfMap } from "../../../sys/kernel/bpf.ts";
import { MemoryMap } from "../../../sys/memory-map.ts";

export const ENABLE_FLAGS = 512;

/** Pinned maps of this layout outlive a release. The losses have a cache line apart from what every hit reads. */
const layout = struct({
  dropped: i64,
  unreadable: i64,
  /** Hits that a program gave up on, plus the kernel's skips of detached programs, less all that were reset. */
  skipped: i64,
  /** New tasks that could not be marked as in scope. */
  untracked: i64,
  lost: i64,
  unpaired: i64,
  /** Starts that found their table full. */
  startsDropped: i64,
  spare: bytes(8),
  enabled: u8,
  flags: bytes(ENABLE_FLAGS),
});

export type Loss = "dropped" | "unreadable" | "skipped" | "untracked" | "lost" | "unpaired" | "startsDropped";

/** The object's own switch, or the number of one rule's enable flag. */
type Switch = "enabled" | number;

const offsetOf = (name: Switch): number => (name === "enabled" ? layout.offsets[name] : layout.offsets.flags + name);

/**
 * The switches and loss counts of one counter or notifier, shared with its programs. A rule counts only while its
 * enable flag is set, so it starts on all its probes at once, and not at all if one of them fails to attach.
 */
export class ControlMap {
  private readonly switches: Uint8Array;
  private readonly losses: BigInt64Array;

  constructor(
    readonly map: BpfMap,
    cleanup: Cleanup,
  ) {
    const { memory } = cleanup.own(new MemoryMap(map.fd, layout.size));
    this.switches = new Uint8Array(memory);
    this.losses = new BigInt64Array(memory);
  }

  static create(cleanup: Cleanup): ControlMap {
    const map = BpfMap.create({ type: "ARRAY", name: "status", valueSize: layout.size, entries: 1, mmapable: true });
    return new ControlMap(cleanup.own(map), cleanup);
  }

  read(loss: Loss): bigint {
    return Atomics.load(this.losses, layout.offsets[loss] / i64.size);
  }

  add(loss: Loss, amount: bigint): void {
    Atomics.add(this.losses, layout.offsets[loss] / i64.size, amount);
  }

  isOn(name: Switch): boolean {
    return Atomics.load(this.switches, offsetOf(name)) !== 0;
  }

  set(name: Switch, on: boolean): void {
    Atomics.store(this.switches, offsetOf(name), Number(on));
  }

  /** The hits that reached no cell or record, for want of a value or of a start. */
  leftOut(): { unreadable: bigint; unpaired: bigint } {
    return { unreadable: this.read("unreadable"), unpaired: this.read("unpaired") };
  }

  /** Code that adds 1 to a loss. */
  count(loss: Loss): Listing {
    return [loadMapValue("r1", this.map), mov("r2", 1), atomicAdd("r1", layout.offsets[loss], "r2")];
  }

  /** Code that goes on only if all these switches are on. */
  admit(switches: Switch[], off: Label): Listing {
    const tests = switches.map((name) => [load(1, "r2", "r1", offsetOf(name)), jumpIf("r2", "==", 0, off)]);
    return [loadMapValue("r1", this.map), tests];
  }
}
