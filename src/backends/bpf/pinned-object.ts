import type { Caveat } from "../../counting/caveats.ts";
import { Installation } from "./installation.ts";
import type { ScopeMaps } from "./code/scope.ts";
import { Status, GATES } from "./status.ts";
import { type Ledger, standingCaveats, encodeMember } from "./metadata.ts";
import { Labels, RowLayout, WORD } from "./rows.ts";
import { Stored } from "./store.ts";
import { Cleanup, withCleanup } from "../../common/cleanup.ts";
import type { SharedMaps } from "./code/program.ts";
import { createDeferredCounts, deferredHits } from "./code/deferred-calls.ts";
import { using, u32Bytes } from "../../sys/kernel/bpf.ts";
import { lossCaveats } from "./skips.ts";
import { type Prepared, siteCaveats, knownKeys, filesOf } from "./trigger.ts";
import type { Kernel } from "./kernel.ts";
import { PinFolder } from "./pins.ts";
import { createScope } from "./scope.ts";

type LinkRule = (programs: Installation, rule: { gate: number; scope: ScopeMaps }) => Promise<Installation[]> | void;

/** A named counter or notifier, whose maps are open until `cleanup` is closed. */
export class PinnedObject {
  readonly status: Status;
  readonly ledger: Ledger;
  /** Adds to the ledger's list. */
  readonly labels: Labels;
  readonly layout: RowLayout;

  constructor(
    readonly stored: Stored,
    readonly cleanup: Cleanup,
  ) {
    this.status = stored.openStatus(cleanup);
    this.ledger = stored.readLedger();
    this.labels = new Labels(this.ledger.labels);
    this.layout = new RowLayout(this.ledger.widths);
  }

  /** Another command may add labels while this one reads, and writes the ledger before any row can hold them. */
  readonly labelOf = (number: number): string => {
    if (number >= this.ledger.labels.length) this.ledger.labels = this.stored.readLedger().labels;
    const label = this.ledger.labels[number];
    if (label === undefined) throw this.stored.damaged();
    return label;
  };

  /** What all of the object's programs share. */
  shared(cleanup: Cleanup): SharedMaps {
    const deferredCounts = this.stored.folder.openOrPin("deferred", createDeferredCounts, cleanup);
    return { status: this.status, labels: this.labels, deferredCounts };
  }

  /** How many hits of the rules with these gates are deferred now. The programs of the first release do not say. */
  deferredHits(gates = Object.values(this.ledger.gates)): bigint {
    return using(this.stored.folder.openMap("deferred"), (counts) => deferredHits(counts, gates)) ?? 0n;
  }

  /** The caveats of a result, with the number of skips that they tell of. */
  doubts(): { skipped: bigint; caveats: Caveat[] } {
    const skipped = this.stored.folder.skips() + this.status.read("skipped");
    const losses = lossCaveats(skipped, this.status.read("untracked"), this.deferredHits());
    return { skipped, caveats: [...losses, ...standingCaveats(this.ledger)] };
  }

  /**
   * Sets up a rule's scope, has `link` attach its programs, and records the rule. `link` returns any programs that it
   * attached apart from those it was given. The rule counts once the gate that this returns is opened.
   */
  async attach(prepared: Prepared, kernel: Kernel, folder: PinFolder, link: LinkRule): Promise<number> {
    const { ledger } = this;
    const { token, scope } = prepared.query;
    const gate = this.takeGate(token);
    const attached = await withCleanup(async (cleanup) => {
      const programs = new Installation(kernel, this.shared(cleanup), cleanup);
      // The gate's last rule may have been detached with hits deferred.
      programs.shared.deferredCounts.update(u32Bytes(gate), Buffer.alloc(WORD));
      const others = await link(programs, { gate, scope: createScope(scope, programs) });
      folder.keep(programs);
      return [programs, ...(others ?? [])];
    });
    const leftOut = attached.flatMap((programs) => programs.leftOut);
    const caveats = [...attached.flatMap((programs) => programs.caveats()), ...siteCaveats(prepared)];
    ledger.knownKeys = { ...ledger.knownKeys, [token]: encodeMember(knownKeys(prepared, leftOut)) };
    ledger.caveats.push(...caveats.map((caveat) => ({ ...caveat, token })));
    ledger.files.push(...filesOf(prepared).map((file) => ({ ...file, token })));
    this.stored.writeLedger(ledger);
    return gate;
  }

  /** Gates are taken in turn, because the programs of a detached rule may run for a moment longer. */
  private takeGate(token: string): number {
    const { ledger } = this;
    const taken = new Set(Object.values(ledger.gates));
    do ledger.lastGate = (ledger.lastGate + 1) % GATES;
    while (taken.has(ledger.lastGate));
    return (ledger.gates[token] = ledger.lastGate);
  }
}
