/**
 * The distributions of a counter with `--stats`. A minimum or a maximum cannot be subtracted, so the values are kept
 * once more for each window: the time since a watcher's last reading, or since a reset began.
 */
import { placeId, pushRows } from "./cells.ts";
import type { Cell, Key, Reading, ReadRequest, Row, RowSink, Selection } from "./counter.ts";
import { Selector } from "./selection.ts";
import { emptyDistribution, mergeDistribution, type Distribution } from "./statistics.ts";

/** By `placeId`. `cpus` has holes for the CPUs that had no hit. */
type Entries = Map<string, { key: Key; cpus: Distribution[] }>;

/** Plain data, so that it can be stored. */
export interface LedgerState {
  totals: Entries;
  /** A window that nobody has read by `lapses`, in milliseconds since 1970, is dropped. */
  windows: Map<string, { entries: Entries; lapses: number }>;
}

const RESET_WINDOW = "reset";
/** Bounds the cost of watchers that have ended, whose windows have yet to lapse. */
const MAX_WINDOWS = 32;

function enter(entries: Entries, id: string, key: Key, cpu: number, values: Distribution): void {
  let entry = entries.get(id);
  if (!entry) entries.set(id, (entry = { key, cpus: [] }));
  mergeDistribution((entry.cpus[cpu] ??= emptyDistribution()), values);
}

function pushEntries(rows: RowSink, entries: Entries, request: ReadRequest, selector: Selector): void {
  const cellOf = (stats: Distribution): Cell => ({ value: stats.count, overflow: false, underflow: false, stats });
  for (const { key, cpus } of entries.values())
    if (selector.has({ key })) pushRows(rows, { key }, { cpus: cpus.map(cellOf) }, request);
}

export class Ledger {
  constructor(readonly state: LedgerState = { totals: new Map(), windows: new Map() }) {}

  /** Adds the values of some hits. False if their key is new, and there are `maxKeys` already. */
  add(key: Key, cpu: number, values: Distribution, maxKeys = Infinity): boolean {
    const { totals, windows } = this.state;
    const id = placeId({ key });
    if (totals.size >= maxKeys && !totals.has(id)) return false;
    enter(totals, id, key, cpu, values);
    for (const { entries } of windows.values()) enter(entries, id, key, cpu, values);
    return true;
  }

  /** The request's window, if it names one, begins anew. */
  read(request: ReadRequest, selector: Selector, rows: RowSink): Pick<Reading, "recent"> {
    const { totals, windows } = this.state;
    pushEntries(rows, totals, request, selector);
    const { window } = request;
    const entries = window && windows.get(window.id)?.entries;
    const now = Date.now();
    for (const [id, { lapses }] of windows) if (lapses < now || id === window?.id) windows.delete(id);
    if (!window) return {};
    // The map is in the order of the last readings.
    const stalest = [...windows.keys()].find((id) => id !== RESET_WINDOW);
    if (windows.size >= MAX_WINDOWS && stalest !== undefined) windows.delete(stalest);
    windows.set(window.id, { entries: new Map(), lapses: now + window.keptMs });
    if (!entries) return {};
    const recent: Row[] = [];
    pushEntries(recent, entries, { ...request, zeros: false }, new Selector(request));
    return { recent };
  }

  beginReset(): void {
    this.state.windows.set(RESET_WINDOW, { entries: new Map(), lapses: Infinity });
  }

  /** Leaves the selected keys only what has come since `beginReset`. */
  commitReset(selection: Selection): void {
    const { totals, windows } = this.state;
    const since = windows.get(RESET_WINDOW)?.entries;
    if (!since) return;
    windows.delete(RESET_WINDOW);
    const selector = new Selector(selection);
    for (const [id, { key }] of totals) {
      if (!selector.has({ key })) continue;
      const left = since.get(id);
      if (left) totals.set(id, left);
      else totals.delete(id);
    }
  }
}
