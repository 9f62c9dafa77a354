import { isExact } from "../../../counting/caveats.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { statsOf, type Counter, type KeyedShape, type ReadRequest, type Reading } from "../../../counting/counter.ts";
import type { Row, RowSink } from "../../../counting/counter.ts";
import { mapInfo } from "../../../abi/bpf.ts";
import { ArrayCells } from "../maps/array-cells.ts";
import { CellLayout, type Taken } from "../maps/cell-layout.ts";
import { createSelector, HashCells, sortBanks, type Banks, type Reader } from "../maps/hash-cells.ts";
import { countAction, type Action } from "../code/actions.ts";
import type { PreparedRule } from "../probes/prepare.ts";
import type { PinDirectory } from "./pins.ts";
import type { StoredPins } from "./store.ts";
import { Selector, isWhole } from "../../../counting/selection.ts";
import { KnownZeros } from "../../../counting/zeros.ts";
import { PinnedObject } from "./pinned-object.ts";
import type { PinMetadata } from "./metadata.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";

const NOTHING_TAKEN: Taken = { commit: () => undefined };

/** After a reset, forgets why the counts of rules that were detached before it were inexact. */
function forgetDetached(stored: StoredPins, atReset: PinMetadata): void {
  const spent = atReset.caveats.filter((caveat) => caveat.token === undefined && !isExact([caveat]));
  if (spent.length === 0) return;
  const metadata = stored.readMetadata();
  metadata.caveats = metadata.caveats.filter(
    ({ token, message }) => token !== undefined || !spent.some((caveat) => caveat.message === message),
  );
  stored.writeMetadata(metadata);
}

export class PinnedCounter extends PinnedObject {
  private readonly cell: CellLayout;

  constructor(
    readonly counter: Counter,
    stored: StoredPins,
    cleanup: Cleanup,
    /** `open` loads this for a counter with `--stats`. */
    private readonly stats?: typeof import("./pinned-stats.ts"),
  ) {
    super(stored, cleanup);
    this.cell = new CellLayout(counter);
  }

  static async open(counter: Counter, stored: StoredPins, cleanup: Cleanup): Promise<PinnedCounter> {
    const stats = statsOf(counter.shape) === undefined ? undefined : await import("./pinned-stats.ts");
    const pinned = new PinnedCounter(counter, stored, cleanup, stats);
    await pinned.openOwnStacks();
    return pinned;
  }

  async openOwnStacks(rule?: PreparedRule): Promise<void> {
    const { shape } = this.counter;
    if (shape.kind === "keyed") await this.openStacks({ shape, lines: shape.lines }, rule);
  }

  createCells(): void {
    const { cell, cleanup, stored } = this;
    const { shape } = this.counter;
    if (shape.kind === "indexed") {
      stored.directory.pin("cells", new ArrayCells(cell, shape.dimensions, cleanup).map);
    } else if (this.stats) {
      this.stats.createPinnedStats(this, shape);
    } else {
      const bank = stored.directory.pin("bank-0", cleanup.own(new HashCells(cell, shape, this.layout).createBank()));
      stored.directory.pin("selector", cleanup.own(createSelector(bank)));
    }
  }

  /** The kernel copies and maps by the map's own sizes, so a record that disagrees with them must not be used. */
  private openChecked(name: string, fits: (info: ReturnType<typeof mapInfo.decode>) => boolean): BpfMap {
    const map = this.stored.openMap(name, this.cleanup);
    const info = map.info(mapInfo);
    if (info.value_size === this.cell.size && fits(info)) return map;
    throw this.stored.damaged();
  }

  indexedCells(): ArrayCells {
    const { shape } = this.counter;
    const dimensions = shape.kind === "indexed" ? shape.dimensions : [];
    const map = this.openChecked("cells", ({ max_entries }) => max_entries === ArrayCells.entriesFor(dimensions));
    return new ArrayCells(this.cell, dimensions, this.cleanup, map);
  }

  private banks({ maxKeys }: KeyedShape): Banks {
    const { cleanup, layout, stored } = this;
    const first = this.openChecked("bank-0", (map) => map.key_size === layout.size && map.max_entries === maxKeys);
    return sortBanks(stored.openMap("selector", cleanup), first, stored.directory.openMap("bank-1", cleanup));
  }

  /** For the pins of one rule, or of one hook that coalescing rules share. */
  directory(kind: "rule" | "hook", name: string): PinDirectory {
    return this.stored.directory.child(`${kind}-${name}`);
  }

  /** Removes the directories of that kind that are not kept. */
  async retireDirectories(kind: "rule" | "hook", isKept: (name: string) => boolean): Promise<void> {
    for (const entry of this.stored.directory.names()) {
      const name = entry.slice(kind.length + 1);
      if (entry.startsWith(`${kind}-`) && !isKept(name)) await this.retire(this.directory(kind, name));
    }
  }

  action(templated: boolean): Action {
    const { shape } = this.counter;
    if (shape.kind === "indexed") return countAction(this.indexedCells().byIndex(), this.control);
    if (this.stats) return countAction(new this.stats.PinnedStats(this, shape).finder(templated), this.control);
    const format = { layout: this.layout, labels: this.labels, templated, stacks: this.stacks };
    const { selector } = this.banks(shape);
    return countAction(new HashCells(this.cell, shape, this.layout).finder({ selector }, format), this.control);
  }

  private take(reader: Reader, resetting: boolean): Taken {
    const { shape } = this.counter;
    const { rows, request } = reader;
    if (shape.kind === "indexed") {
      if (resetting) return { commit: this.indexedCells().take(rows, request) };
      this.indexedCells().read(rows, request);
      return NOTHING_TAKEN;
    }
    if (this.stats) return new this.stats.PinnedStats(this, shape).take(reader, resetting);
    const cells = new HashCells(this.cell, shape, this.layout);
    const banks = this.banks(shape);
    if (!resetting) {
      cells.read(banks, reader);
      return NOTHING_TAKEN;
    }
    const idle = banks.idle ?? this.stored.directory.pin("bank-1", this.cleanup.own(cells.createBank()));
    return cells.take({ ...banks, idle }, reader);
  }

  /** `commit` may be called only when `resetting`. */
  async read(request: ReadRequest, resetting: boolean, sink?: RowSink): Promise<{ reading: Reading; commit(): void }> {
    const { counter, control, metadata, stored, stacks } = this;
    const keyedRules = request.zeros && counter.shape.kind === "keyed" ? counter.rules : [];
    const known = await Promise.all(keyedRules.map((rule) => this.knownKeysOf(rule, counter.shape)));
    // Before the rows, so that a deferred call that returns meanwhile is in one or both.
    const { caveats, forget } = await this.doubts();
    const selector = new Selector(request);
    if (request.lines) stacks?.showLines();
    stacks?.loadWanted();
    const rows: Row[] = [];
    const zeros = new KnownZeros(sink ?? rows, () => known.flat(), request);
    const {
      recent,
      commit,
      keys = 0,
    } = this.take({ rows: zeros, request, selector, labelOf: this.labelOf }, resetting);
    const [dropped, { unreadable, unpaired }] = [control.read("dropped"), control.leftOut()];
    caveats.push(...selector.caveats(), ...(stacks?.caveats() ?? []));
    zeros.fill(dropped);
    return {
      reading: { rows, recent, dropped, unreadable, unpaired, caveats },
      commit() {
        commit();
        stacks?.release(keys);
        if (!isWhole(request)) return;
        control.add("dropped", -dropped);
        control.add("unreadable", -unreadable);
        control.add("unpaired", -unpaired);
        forget();
        forgetDetached(stored, metadata);
      },
    };
  }
}
