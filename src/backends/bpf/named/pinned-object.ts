import { distinctCaveats, type Caveat } from "../../../counting/caveats.ts";
import type { ControlMap } from "../maps/control-map.ts";
import type { PreparedRule } from "../probes/prepare.ts";
import type { StackOptions, Stacks } from "../stacks/index.ts";
import { type PinMetadata, standingCaveats } from "./metadata.ts";
import { Labels, RowLayout } from "../maps/rows.ts";
import type { PinDirectory } from "./pins.ts";
import type { StoredPins } from "./store.ts";
import type { WatchesReading } from "./watches.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { deferredHits } from "../code/deferred-calls.ts";
import { KernelSkips, lossCaveats } from "../attach/skips.ts";
import { type Rule, type Shape, type Place, queryOf } from "../../../counting/counter.ts";
import type { Value } from "../../../query/value.ts";

/** A named counter or notifier, whose maps are open until `cleanup` is closed. */
export class PinnedObject {
  readonly control: ControlMap;
  readonly metadata: PinMetadata;
  /** New labels go into the metadata's own list. */
  readonly labels: Labels;
  readonly layout: RowLayout;
  stacks: Stacks | undefined;

  constructor(
    readonly stored: StoredPins,
    readonly cleanup: Cleanup,
  ) {
    this.control = stored.openControl(cleanup);
    this.metadata = stored.readMetadata();
    this.labels = new Labels(this.metadata.labels);
    this.layout = new RowLayout(this.metadata.widths);
  }

  /** Opens the maps for stacks if it has any. With a rule that takes stacks, makes those that it lacks. */
  async openStacks({ shape, lines }: Pick<StackOptions, "shape" | "lines">, rule?: PreparedRule): Promise<void> {
    const { stored, cleanup, metadata } = this;
    if (!rule && !metadata.stacks) return;
    const { checkStacks, Stacks } = await import("../stacks/index.ts");
    if (rule) checkStacks(rule, stored.context);
    const obtain: StackOptions["obtain"] = (name, create) =>
      metadata.stacks ? stored.openMap(name, cleanup) : stored.directory.openOrPin(name, create, cleanup);
    const home = { context: stored.context, namesDirectory: stored.namesPath, obtain };
    this.layout.stacks = this.stacks ??= new Stacks({ shape, lines, ...home }, cleanup);
    if (!rule) return;
    stored.writeMetadata(Object.assign(metadata, { stacks: true }));
    this.stacks.prepareFor(rule);
  }

  /** Another command may add labels while this one reads, and writes the metadata before any row can hold them. */
  readonly labelOf = (number: number): string => {
    if (number >= this.metadata.labels.length) this.metadata.labels = this.stored.readMetadata().labels;
    const label = this.metadata.labels[number];
    if (label === undefined) throw this.stored.damaged();
    return label;
  };

  /** How many hits of the rules with these flags are deferred now. The first release's programs do not say. */
  deferredHits(enableFlags = Object.values(this.metadata.gates)): bigint {
    const counts = this.stored.directory.openMap("deferred", this.cleanup);
    return counts ? deferredHits(counts, enableFlags) : 0n;
  }

  /** Detaches the programs in `directory`. Their skips stay in the result. */
  async retire(directory: PinDirectory): Promise<void> {
    if (!directory.exists()) return;
    const kernel = new KernelSkips(this.metadata.caveats);
    this.control.add("skipped", directory.skips(kernel));
    await this.stored.unpin(directory);
    this.metadata.caveats.push(...kernel.caveats());
  }

  /** What the rules with these tokens have seen of files. */
  async watches(tokens = Object.keys(this.metadata.watches ?? {})): Promise<WatchesReading | undefined> {
    return tokens.length > 0 ? (await import("./watches.ts")).readWatches(this, tokens) : undefined;
  }

  /** The caveats of a result, and how a reset forgets those that it need not keep. */
  async doubts(): Promise<{ caveats: Caveat[]; forget(): void }> {
    const watches = await this.watches();
    const kernel = new KernelSkips(this.metadata.caveats);
    const skipped = this.stored.directory.skips(kernel) + this.control.read("skipped");
    const losses = lossCaveats(skipped, this.control, this.deferredHits());
    const startsDropped = this.control.read("startsDropped");
    const forget = (): void => {
      this.control.add("startsDropped", -startsDropped);
      this.control.add("skipped", -skipped);
      watches?.restart();
    };
    return {
      caveats: distinctCaveats([
        ...losses,
        ...kernel.caveats(),
        ...standingCaveats(this.metadata),
        ...(watches?.caveats ?? []),
      ]),
      forget,
    };
  }

  protected async knownKeysOf(rule: Rule, shape: Shape): Promise<Place[]> {
    const { metadata, stored } = this;
    const kept = metadata.knownKeys?.[rule.token];
    if (kept !== undefined) return stored.decodeMember<Place[]>(kept);
    // For a rule of the first release the probes are looked up again, and may match events that it never had, or none.
    if (metadata.caveats.some(({ token, code }) => token === rule.token && code === "probes_left_out")) return [];
    const { knownKeys, prepareRule } = await import("../probes/prepare.ts");
    const prepared = await prepareRule(queryOf(rule, shape)).catch(() => undefined);
    const labels = new Set<Value>(metadata.labels);
    const wasAttached = (place: Place): boolean =>
      "key" in place && Object.values(place.key).every((value) => typeof value !== "string" || labels.has(value));
    return prepared ? knownKeys(prepared, []).filter(wasAttached) : [];
  }
}
