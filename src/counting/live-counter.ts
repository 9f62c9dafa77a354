/** A counter that lives in this process: its cells are here, and a back end's `HitSource` fills them. */
import { type Arithmetic, CellStore } from "./cell-store.ts";
import { GLOBAL_CPU } from "./counter.ts";
import type { Attached, Counter, Place, Reading, ReadRequest, Selection, Shape } from "./counter.ts";
import type { Query } from "../query/query.ts";
import { type Caveat, distinctCaveats } from "./caveats.ts";
import { isWhole } from "./selection.ts";

export type CounterSettings = Arithmetic & Pick<Counter, "coalesceHits" | "enabled">;

/** The settings of the counter of one `run`. */
export const runSettings = (shape: Shape): CounterSettings => ({
  shape,
  bitness: 64,
  globalSumStep: 0,
  coalesceHits: false,
  enabled: true,
});

/** What a tracer supplies for one counter. It counts into the `CellStore` that it was made with. */
export interface HitSource {
  /** A failure leaves the source as it was. */
  attach(query: Query): Attached | Promise<Attached>;
  /** Counts the rule's last hits. Returns the caveats that `caveats` gave for that rule and now no longer gives. */
  detach(token: string): Caveat[] | Promise<Caveat[]>;
  /** Called only for a change. */
  setEnabled(enabled: boolean): void | Promise<void>;
  /** Counts the hits since the last call. */
  collect(): void;
  /** The keys that the attached rules are known to count under. */
  knownKeys(): Iterable<Place>;
  /** Called right after `collect`. */
  caveats(selection: Selection): Caveat[];
  /** Whether the rule probes a file that has been replaced. */
  isOutdated?(token: string): boolean;
  /** For a reset of the whole counter: returns the step that forgets the doubts about the counts so far. */
  prepareReset?(): () => void;
  close(): void | Promise<void>;
}

/** A notifier's way into its error counter. */
export interface LossFeed {
  add(cpu: number, hits: bigint): void;
  close(): void;
}

export class LiveCounter<Source extends HitSource = HitSource> {
  readonly source: Source;
  private readonly cells: CellStore;
  private readonly tokens = new Set<string>();
  private enabled: boolean;
  /** Those of detached rules, whose hits are still in the cells. They last until the whole counter is reset. */
  private pastCaveats: Caveat[] = [];
  /** Each brings the losses of one notifier up to date. */
  private readonly lossCollectors = new Set<() => void>();
  private pendingReset: (() => void)[] = [];

  constructor(settings: CounterSettings, openSource: (cells: CellStore) => Source) {
    this.enabled = settings.enabled;
    this.cells = new CellStore(settings);
    this.source = openSource(this.cells);
  }

  async attach(query: Query): Promise<Attached> {
    const attached = await this.source.attach(query);
    this.tokens.add(query.token);
    return attached;
  }

  /** Detaches every rule but these. */
  async keepRules(rules: readonly { token: string }[]): Promise<void> {
    for (const token of this.tokens) {
      if (rules.some((rule) => rule.token === token)) continue;
      const caveats = await this.source.detach(token);
      this.pastCaveats = distinctCaveats([...this.pastCaveats, ...caveats]);
      this.tokens.delete(token);
    }
  }

  async setEnabled(enabled: boolean): Promise<void> {
    if (enabled === this.enabled) return;
    this.collect();
    await this.source.setEnabled(enabled);
    this.enabled = enabled;
  }

  read(request: ReadRequest): Reading {
    this.collect();
    const reading = this.cells.read(request, () => this.source.knownKeys());
    const caveats = distinctCaveats([...this.pastCaveats, ...this.source.caveats(request), ...reading.caveats]);
    return { ...reading, caveats };
  }

  beginReset(request: ReadRequest): Reading {
    const reading = this.read(request);
    this.pendingReset = [this.cells.prepareReset(request)];
    if (!isWhole(request)) return reading;
    const spent = new Set(this.pastCaveats);
    this.pendingReset.push(() => (this.pastCaveats = this.pastCaveats.filter((caveat) => !spent.has(caveat))));
    if (this.source.prepareReset) this.pendingReset.push(this.source.prepareReset());
    return reading;
  }

  commitReset(): void {
    for (const step of this.pendingReset.splice(0)) step();
  }

  add(index: number[], amount: bigint): void {
    this.collect();
    this.cells.count({ index }, GLOBAL_CPU, 1n, amount);
  }

  /** Losses count at `index` while this counter is enabled. `collect` is called whenever they must be up to date. */
  feedLosses(index: number, collect: () => void): LossFeed {
    this.lossCollectors.add(collect);
    return {
      add: (cpu, hits) => void (this.enabled && this.cells.count({ index: [index] }, cpu, hits)),
      close: () => void this.lossCollectors.delete(collect),
    };
  }

  close(): void | Promise<void> {
    return this.source.close();
  }

  private collect(): void {
    this.source.collect();
    for (const collect of this.lossCollectors) collect();
  }
}
