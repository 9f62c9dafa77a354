import { isExact } from "../../counting/caveats.ts";
import type { Cleanup } from "../../common/cleanup.ts";
import {
  type Counter,
  type KeyedShape,
  type ReadRequest,
  type Reading,
  type Row,
  type Rule,
  type Place,
  queryOf,
} from "../../counting/counter.ts";
import { mapInfo } from "../../abi/bpf.ts";
import { ArrayCells } from "./cells/array-cells.ts";
import { CellLayout, type Taken } from "./cells/cell-layout.ts";
import { createSelector, HashCells, sortBanks, type Banks } from "./cells/hash-cells.ts";
import { counterSink, type Sink } from "./code/sinks.ts";
import type { PinFolder } from "./pins.ts";
import type { Stored } from "./store.ts";
import { Selector, isWhole } from "../../counting/selection.ts";
import { prepareRule, knownKeys } from "./trigger.ts";
import type { Value } from "../../query/value.ts";
import { withZeros } from "../../counting/cells.ts";
import { PinnedObject } from "./pinned-object.ts";
import type { Ledger } from "./metadata.ts";

/** After a reset, forgets why the counts of rules that were detached before it were inexact. */
function forgetDetached(stored: Stored, atReset: Ledger): void {
  const spent = atReset.caveats.filter((caveat) => caveat.token === undefined && !isExact([caveat]));
  if (spent.length === 0) return;
  const ledger = stored.readLedger();
  ledger.caveats = ledger.caveats.filter(
    ({ token, message }) => token !== undefined || !spent.some((caveat) => caveat.message === message),
  );
  stored.writeLedger(ledger);
}

export class PinnedCounter extends PinnedObject {
  private readonly cell: CellLayout;

  constructor(
    readonly counter: Counter,
    stored: Stored,
    cleanup: Cleanup,
  ) {
    super(stored, cleanup);
    this.cell = new CellLayout(counter);
  }

  createCells(): void {
    const { cell, cleanup, stored } = this;
    const { shape } = this.counter;
    if (shape.kind === "indexed")
      return stored.folder.pin("cells", new ArrayCells(cell, shape.dimensions, cleanup).map);
    const bank = cleanup.own(new HashCells(cell, shape, this.layout).createBank());
    stored.folder.pin("bank-0", bank);
    stored.folder.pin("selector", cleanup.own(createSelector(bank)));
  }

  /** The kernel copies and maps by the map's own sizes, so a record that disagrees with them must not be used. */
  private openChecked(name: string, fits: (info: ReturnType<typeof mapInfo.decode>) => boolean): Banks["active"] {
    const map = this.cleanup.own(this.stored.openMap(name));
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
    const { cleanup, stored } = this;
    const first = this.openChecked(
      "bank-0",
      (info) => info.key_size === this.layout.size && info.max_entries === maxKeys,
    );
    const second = stored.folder.openMap("bank-1");
    return sortBanks(cleanup.own(stored.openMap("selector")), first, second && cleanup.own(second));
  }

  /** For the pins of one rule, or of one hook that coalescing rules share. */
  folder(kind: "rule" | "hook", name: string): PinFolder {
    return this.stored.folder.child(`${kind}-${name}`);
  }

  /** Removes the folders of that kind that are not kept. Their programs' skips stay in the result. */
  async retireFolders(kind: "rule" | "hook", isKept: (name: string) => boolean): Promise<void> {
    for (const entry of this.stored.folder.names()) {
      const name = entry.slice(kind.length + 1);
      if (!entry.startsWith(`${kind}-`) || isKept(name)) continue;
      this.status.add("skipped", this.folder(kind, name).skips());
      await this.folder(kind, name).remove();
    }
  }

  sink(templated: boolean): Sink {
    const { shape } = this.counter;
    if (shape.kind === "indexed") return counterSink(this.indexedCells().byIndex(), this.status);
    const format = { layout: this.layout, labels: this.labels, templated };
    const { selector } = this.banks(shape);
    return counterSink(new HashCells(this.cell, shape, this.layout).finder({ selector }, format), this.status);
  }

  private rows(request: ReadRequest, selector: Selector, resetting: boolean): Taken<Row[]> {
    const { shape } = this.counter;
    if (shape.kind === "indexed") return this.indexedCells().take(request);
    const cells = new HashCells(this.cell, shape, this.layout);
    const reader = { request, selector, labelOf: this.labelOf };
    const banks = this.banks(shape);
    if (!resetting) return { rows: cells.read(banks, reader), commit: () => undefined };
    const idle = banks.idle ?? this.cleanup.own(cells.createBank());
    if (!banks.idle) this.stored.folder.pin("bank-1", idle);
    return cells.take({ ...banks, idle }, reader);
  }

  private async knownKeysOf(rule: Rule): Promise<Place[]> {
    const { counter, ledger, stored } = this;
    const kept = ledger.knownKeys?.[rule.token];
    if (kept !== undefined) return stored.decodeMember<Place[]>(kept);
    // For a rule of the first release the probes are looked up again, and may match events that it never had, or none.
    if (ledger.caveats.some(({ token, code }) => token === rule.token && code === "probes_left_out")) return [];
    const prepared = await prepareRule(queryOf(rule, counter.shape)).catch(() => undefined);
    const labels = new Set<Value>(ledger.labels);
    const wasAttached = (place: Place): boolean =>
      "key" in place && Object.values(place.key).every((value) => typeof value !== "string" || labels.has(value));
    return prepared ? knownKeys(prepared, []).filter(wasAttached) : [];
  }

  /** `commit` may be called only when `resetting`. */
  async read(request: ReadRequest, resetting: boolean): Promise<{ reading: Reading; commit(): void }> {
    const { counter, status, ledger, stored } = this;
    const keyedRules = request.zeros && counter.shape.kind === "keyed" ? counter.rules : [];
    const known = await Promise.all(keyedRules.map((rule) => this.knownKeysOf(rule)));
    // Before the rows, so that a deferred call that returns meanwhile is in one or both.
    const { skipped, caveats } = this.doubts();
    const selector = new Selector(request);
    const { rows, commit } = this.rows(request, selector, resetting);
    const [dropped, unreadable] = [status.read("dropped"), status.read("unreadable")];
    caveats.push(...selector.caveats());
    if (known.length > 0) withZeros(rows, () => known.flat(), request, dropped);
    return {
      reading: { rows, dropped, unreadable, caveats },
      commit() {
        commit();
        if (!isWhole(request)) return;
        status.add("dropped", -dropped);
        status.add("unreadable", -unreadable);
        status.add("skipped", -skipped);
        forgetDetached(stored, ledger);
      },
    };
  }
}
