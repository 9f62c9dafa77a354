import type { Caveat } from "../../../counting/caveats.ts";
import { AttachedPrograms } from "../attach/attached-programs.ts";
import { ControlMap, ENABLE_FLAGS } from "../maps/control-map.ts";
import { type PinMetadata, standingCaveats, encodeMember } from "./metadata.ts";
import { Labels, RowLayout, WORD } from "../maps/rows.ts";
import { StoredPins } from "./store.ts";
import { Cleanup, withCleanup } from "../../../common/cleanup.ts";
import type { ProgramRule } from "../code/program.ts";
import { createDeferredCounts, deferredHits } from "../code/deferred-calls.ts";
import { u32Bytes } from "../../../sys/kernel/bpf.ts";
import { lossCaveats } from "../attach/skips.ts";
import { type PreparedRule, siteCaveats, knownKeys, filesOf, prepareRule } from "../probes/prepare.ts";
import { describeKernel } from "../kernel.ts";
import { PinDirectory } from "./pins.ts";
import { createScope } from "../attach/scope.ts";
import { type Rule, type Shape, type Place, queryOf } from "../../../counting/counter.ts";
import type { Value } from "../../../query/value.ts";

type LinkRule = (
  programs: AttachedPrograms,
  rule: Pick<ProgramRule, "enableFlag" | "scope">,
) => Promise<AttachedPrograms[]>;

/** A named counter or notifier, whose maps are open until `cleanup` is closed. */
export class PinnedObject {
  readonly control: ControlMap;
  readonly metadata: PinMetadata;
  /** New labels go into the metadata's own list. */
  readonly labels: Labels;
  readonly layout: RowLayout;

  constructor(
    readonly stored: StoredPins,
    readonly cleanup: Cleanup,
  ) {
    this.control = stored.openControl(cleanup);
    this.metadata = stored.readMetadata();
    this.labels = new Labels(this.metadata.labels);
    this.layout = new RowLayout(this.metadata.widths);
  }

  /** Another command may add labels while this one reads, and writes the metadata before any row can hold them. */
  readonly labelOf = (number: number): string => {
    if (number >= this.metadata.labels.length) this.metadata.labels = this.stored.readMetadata().labels;
    const label = this.metadata.labels[number];
    if (label === undefined) throw this.stored.damaged();
    return label;
  };

  /** An empty set of programs for this object, whose descriptors are open until `cleanup` is closed. */
  newPrograms(cleanup: Cleanup): AttachedPrograms {
    const { control, labels, stored } = this;
    const deferredCounts = stored.directory.openOrPin("deferred", createDeferredCounts, cleanup);
    return new AttachedPrograms(describeKernel(stored.context), { control, labels, deferredCounts }, cleanup);
  }

  /** How many hits of the rules with these flags are deferred now. The first release's programs do not say. */
  deferredHits(enableFlags = Object.values(this.metadata.gates)): bigint {
    const counts = this.stored.directory.openMap("deferred", this.cleanup);
    return counts ? deferredHits(counts, enableFlags) : 0n;
  }

  /** The caveats of a result, with the number of skips that they tell of. */
  doubts(): { skipped: bigint; caveats: Caveat[] } {
    const skipped = this.stored.directory.skips() + this.control.read("skipped");
    const losses = lossCaveats(skipped, this.control.read("untracked"), this.deferredHits());
    return { skipped, caveats: [...losses, ...standingCaveats(this.metadata)] };
  }

  /**
   * Sets up a rule's scope, has `link` attach its programs, and records the rule. `link` returns any programs that it
   * attached apart from those it was given. The rule counts once the enable flag that this returns is set.
   */
  async attach(prepared: PreparedRule, directory: PinDirectory, link: LinkRule): Promise<number> {
    const { metadata } = this;
    const { token, scope } = prepared.query;
    const enableFlag = this.takeEnableFlag(token);
    const attached = await withCleanup(async (cleanup) => {
      const programs = this.newPrograms(cleanup);
      // The rule that last had this flag may have been detached with hits deferred.
      programs.shared.deferredCounts.update(u32Bytes(enableFlag), Buffer.alloc(WORD));
      const others = await link(programs, { enableFlag, scope: createScope(scope, programs) });
      directory.keep(programs);
      return [programs, ...others];
    });
    const leftOut = attached.flatMap((programs) => programs.leftOut);
    const caveats = [...attached.flatMap((programs) => programs.caveats()), ...siteCaveats(prepared)];
    metadata.knownKeys = { ...metadata.knownKeys, [token]: encodeMember(knownKeys(prepared, leftOut)) };
    metadata.caveats.push(...caveats.map((caveat) => ({ ...caveat, token })));
    metadata.files.push(...filesOf(prepared).map((file) => ({ ...file, token })));
    this.stored.writeMetadata(metadata);
    return enableFlag;
  }

  protected async knownKeysOf(rule: Rule, shape: Shape): Promise<Place[]> {
    const { metadata, stored } = this;
    const kept = metadata.knownKeys?.[rule.token];
    if (kept !== undefined) return stored.decodeMember<Place[]>(kept);
    // For a rule of the first release the probes are looked up again, and may match events that it never had, or none.
    if (metadata.caveats.some(({ token, code }) => token === rule.token && code === "probes_left_out")) return [];
    const prepared = await prepareRule(queryOf(rule, shape)).catch(() => undefined);
    const labels = new Set<Value>(metadata.labels);
    const wasAttached = (place: Place): boolean =>
      "key" in place && Object.values(place.key).every((value) => typeof value !== "string" || labels.has(value));
    return prepared ? knownKeys(prepared, []).filter(wasAttached) : [];
  }

  /** Enable flags are taken in turn, because the programs of a detached rule may run for a moment longer. */
  private takeEnableFlag(token: string): number {
    const { metadata } = this;
    const taken = new Set(Object.values(metadata.gates));
    do metadata.lastGate = (metadata.lastGate + 1) % ENABLE_FLAGS;
    while (taken.has(metadata.lastGate));
    return (metadata.gates[token] = metadata.lastGate);
  }
}
