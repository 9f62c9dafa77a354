import type { Caveat } from "../../../../counting/caveats.ts";
import { addToCell, emptyCell, keySelector, pushRows } from "../../../../counting/cells.ts";
import type { Cell, Counter, Reading, ReadRequest, Row } from "../../../../counting/counter.ts";
import { addTo, noHits, sumOf, type PerCpu } from "../tracer/kernel-counter.ts";
import { unsupported } from "../tracer/refusal.ts";
import { returnSkips, skippedCaveats } from "./return-skips.ts";
import { cellAt, placeOf, sideCells, type Place, type RulePlan } from "./rule-plan.ts";
import { notFollowedCaveats } from "../events/scope.ts";
import { cellsMerged, namesUnknown } from "../events/selection.ts";
import { CellTotals } from "./cell-totals.ts";
import type { Tracer } from "../tracer/tracer.ts";

export type CounterSettings = Pick<Counter, "shape" | "bitness" | "coalesceHits" | "enabled">;

/** Refuses a rule whose keys would not all find room. Keys are known in advance here, so no hit is ever dropped. */
export function checkRoom({ shape }: Pick<Counter, "shape">, cells: Iterable<string>): void {
  const keys = [...new Set(cells)].filter(placeOf).length;
  if (shape.kind !== "keyed" || keys <= shape.maxKeys) return;
  throw unsupported(
    `the counter would be full: LTTng gives each event its key in advance, ${keys} here, and --max-keys is ${shape.maxKeys}`,
    "raise --max-keys",
  );
}

/** Tests a cell against a request's key glob. */
function cellSelector({ keyGlob }: ReadRequest): (cell: string) => boolean {
  const selects = keySelector(keyGlob);
  return (cell) => {
    const place = placeOf(cell);
    return place !== undefined && (!("key" in place) || selects(place.key));
  };
}

/** What a counter keeps of a rule's plan. */
type HeldRule = Pick<RulePlan, "caveats" | "mixedCells"> & { cells: string[] };

/**
 * One of hitctl's counters. The kernel's values are 64 bits wide and never cleared; a reading is their growth since
 * the last reset, wrapped to the counter's bitness.
 */
export class LiveCounter {
  private readonly tally: CellTotals;
  private readonly rules = new Map<string, HeldRule>();
  /** Their counts stay until the whole counter is reset, and so does what is wrong with them. */
  private readonly detached = new Set<HeldRule>();
  private readonly feeds = new Set<{ cell: string; read: () => PerCpu }>();
  private readonly endedFeeds = new Map<string, PerCpu>();
  private readonly taken = new Map<string, PerCpu>();
  private skips = 0n;
  private skipsTaken = 0n;
  private pendingReset: (() => void) | undefined;

  constructor(
    private readonly tracer: Tracer,
    private readonly settings: CounterSettings,
  ) {
    this.tally = new CellTotals(tracer, settings.enabled, settings.coalesceHits);
  }

  attach(token: string, { taps, caveats, mixedCells }: RulePlan): void {
    const cells = taps.map(({ cell }) => cell);
    checkRoom(this.settings, [...this.cellsInUse(this.totals()), ...cells]);
    this.tally.attach(token, taps);
    this.rules.set(token, { caveats, mixedCells, cells });
  }

  keepRules(tokens: readonly string[]): void {
    for (const [token, rule] of [...this.rules].filter(([other]) => !tokens.includes(other))) {
      this.tally.detach(token);
      this.rules.delete(token);
      const caveats = rule.caveats();
      if (caveats.length > 0 || rule.mixedCells.length > 0) this.detached.add({ ...rule, caveats: () => caveats });
    }
  }

  setEnabled(enabled: boolean): void {
    this.tally.setEnabled(enabled);
  }

  /** Adds a notifier's losses to a cell, until the function that this returns is called; they stay after that. */
  feed(index: number, read: () => PerCpu): () => void {
    const feed = { cell: cellAt({ index: [index] }), read };
    this.feeds.add(feed);
    return () => {
      if (this.feeds.delete(feed)) addTo(this.endedFeeds, feed.cell, read());
    };
  }

  private totals(): Map<string, PerCpu> {
    const totals = this.tally.totals();
    for (const [cell, counts] of this.endedFeeds) addTo(totals, cell, counts);
    for (const { cell, read } of this.feeds) addTo(totals, cell, read());
    return totals;
  }

  private growth(totals: Map<string, PerCpu>, cell: string): PerCpu {
    return (totals.get(cell) ?? noHits()).map((count, cpu) => count - (this.taken.get(cell)?.[cpu] ?? 0n));
  }

  /** Those that have counts, or a rule that can add to them. */
  private cellsInUse(totals: Map<string, PerCpu>): string[] {
    const fed = new Set([...this.rules.values()].flatMap(({ cells }) => cells));
    return [...totals.keys()].filter((cell) => fed.has(cell) || sumOf(this.growth(totals, cell)) > 0n);
  }

  private places(totals: Map<string, PerCpu>, request: ReadRequest): Place[] {
    const { shape } = this.settings;
    if (request.index) return [{ index: request.index }];
    if (shape.kind === "indexed" && request.zeros) {
      return Array.from({ length: shape.dimensions[0]?.size ?? 0 }, (_, index) => ({ index: [index] }));
    }
    return this.cellsInUse(totals)
      .filter(cellSelector(request))
      .flatMap((cell) => placeOf(cell) ?? []);
  }

  private wrapped(count: bigint): Cell {
    const cell = emptyCell();
    addToCell(cell, count, this.settings.bitness);
    return cell;
  }

  private caveats(request: ReadRequest, hits: (cell: string) => bigint): Caveat[] {
    const rules = [...this.rules.values(), ...this.detached];
    const standing = rules.flatMap((rule) => rule.caveats());
    const caveats = [...new Map(standing.map((caveat) => [caveat.message, caveat])).values()];
    caveats.push(...skippedCaveats(this.skips - this.skipsTaken), ...notFollowedCaveats(hits(sideCells.escaped)));
    const mixed = rules.flatMap(({ mixedCells }) => mixedCells).filter(({ cell }) => hits(cell) > 0n);
    if (mixed.length > 0) caveats.push(namesUnknown(this.tracer));
    // The key 'unknown' is true of every call in it, so it misleads only a selection that parts them.
    const selects = cellSelector(request);
    const misleads = ({ cell, proper }: (typeof mixed)[number]): boolean =>
      this.settings.shape.kind === "indexed" || proper.some((other) => selects(other) !== selects(cell));
    if (mixed.some(misleads)) caveats.push(cellsMerged(this.tracer));
    return caveats;
  }

  /** With `forReset`, `commitReset` takes away what this returns. */
  read(request: ReadRequest, forReset = false): Reading {
    const totals = this.totals();
    if (returnSkips(totals) > this.skips) this.skips = returnSkips(totals);
    const hits = (cell: string): bigint => sumOf(this.growth(totals, cell));
    const places = this.places(totals, request);
    const rows: Row[] = [];
    for (const place of places) {
      pushRows(rows, place, { cpus: this.growth(totals, cellAt(place)).map((count) => this.wrapped(count)) }, request);
    }
    if (forReset) {
      const whole = request.index === undefined && request.keyGlob === undefined;
      this.pendingReset = whole ? this.resetOfAll(totals) : () => this.take(totals, places.map(cellAt));
    }
    return {
      rows,
      dropped: hits(sideCells.dropped),
      unreadable: hits(sideCells.unreadable),
      caveats: this.caveats(request, hits),
    };
  }

  private take(totals: Map<string, PerCpu>, cells: readonly string[]): void {
    for (const cell of cells) this.taken.set(cell, totals.get(cell) ?? noHits());
  }

  private resetOfAll(totals: Map<string, PerCpu>): () => void {
    // A process that was not followed may still run, so that caveat lasts as long as its rule.
    const stillEscaped = [...this.rules.values()].some(({ cells }) => cells.includes(sideCells.escaped));
    const cells = [...totals.keys()].filter((cell) => cell !== sideCells.escaped || !stillEscaped);
    const [detached, skips] = [[...this.detached], this.skips];
    return () => {
      this.take(totals, cells);
      for (const rule of detached) this.detached.delete(rule);
      this.skipsTaken = skips;
    };
  }

  commitReset(): void {
    this.pendingReset?.();
    this.pendingReset = undefined;
  }

  close(): void {
    this.tally.close();
  }
}
