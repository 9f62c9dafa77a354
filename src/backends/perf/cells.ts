import { addToCell, cellCount, cellIndex, emptyCell, isEmpty, keySelector, pushRows } from "../../counting/cells.ts";
import type { Cell, Counter, ReadRequest, Row, Selection } from "../../counting/counter.ts";
import { possibleCpuCount } from "../../sys/kernel/cpus.ts";
import type { Place, Route } from "./routes.ts";

export type Arithmetic = Pick<Counter, "shape" | "bitness" | "globalSumStep">;

interface Entry {
  place: Place;
  cpus: Cell[];
  global: Cell;
}

/** What a reset will take away. */
export interface Snapshot {
  entries: Entry[];
  dropped: bigint;
}

export const placeId = (place: Place): string =>
  JSON.stringify(place, (_, value: unknown) => (typeof value === "bigint" ? Number(value) : value));

const emptyEntry = (place: Place): Entry => ({
  place,
  cpus: Array.from({ length: possibleCpuCount() }, emptyCell),
  global: emptyCell(),
});

function selector({ index, keyGlob }: Selection): (place: Place) => boolean {
  const matchesKey = keySelector(keyGlob);
  return (place) => ("key" in place ? matchesKey(place.key) : !index || String(index) === String(place.index));
}

/** A counter's cells in memory, filled from the kernel's totals a batch of hits at a time. */
export class Cells {
  dropped = 0n;
  private readonly entries = new Map<string, Entry>();

  constructor(private readonly arithmetic: Arithmetic) {}

  count({ place, amount }: Route, cpu: number, hits: bigint): void {
    const entry = place && this.entryFor(place);
    const cell = entry?.cpus[cpu];
    if (!entry || !cell) {
      this.dropped += hits;
      return;
    }
    const moved = this.movedToGlobal(cell.value + hits * amount, hits);
    addToCell(cell, hits * amount - moved, this.arithmetic.bitness);
    addToCell(entry.global, moved, this.arithmetic.bitness);
  }

  addGlobal(index: number[], amount: bigint): void {
    const entry = this.entryFor({ index });
    if (entry) addToCell(entry.global, amount, this.arithmetic.bitness);
  }

  /** `reachable` are the keys that a hit could have, which are rows too when zeros are wanted. */
  rows(request: ReadRequest, reachable: Place[]): Row[] {
    const places = new Map([...this.entries].map(([id, { place }]) => [id, place]));
    if (request.zeros) for (const place of this.allIndexes(request) ?? reachable) places.set(placeId(place), place);
    const selected = selector(request);
    const rows: Row[] = [];
    for (const [id, place] of places) {
      if (selected(place)) pushRows(rows, place, this.entries.get(id) ?? emptyEntry(place), request);
    }
    return rows;
  }

  snapshot(selection: Selection): Snapshot {
    const selected = selector(selection);
    const whole = selection.index === undefined && selection.keyGlob === undefined;
    const entries = structuredClone([...this.entries.values()].filter(({ place }) => selected(place)));
    return { entries, dropped: whole ? this.dropped : 0n };
  }

  subtract({ entries, dropped }: Snapshot): void {
    this.dropped -= dropped;
    for (const taken of entries) {
      const entry = this.entries.get(placeId(taken.place));
      if (!entry) continue;
      const cells = [entry.global, ...entry.cpus];
      const takenCells = [taken.global, ...taken.cpus];
      cells.forEach((cell, i) => {
        const { value, overflow, underflow } = takenCells[i] ?? emptyCell();
        cell.value = BigInt.asIntN(this.arithmetic.bitness, cell.value - value);
        cell.overflow &&= !overflow;
        cell.underflow &&= !underflow;
      });
      if (cells.every(isEmpty)) this.entries.delete(placeId(taken.place));
    }
  }

  /** What `hits` single additions that lead to `total` move, half a step each time that the step is passed. */
  private movedToGlobal(total: bigint, hits: bigint): bigint {
    const step = BigInt(this.arithmetic.globalSumStep);
    const half = step / 2n;
    const sign = total < 0n ? -1n : 1n;
    const excess = sign * total - step;
    if (half === 0n || excess <= 0n) return 0n;
    const moves = (excess + half - 1n) / half;
    return sign * half * (moves < hits ? moves : hits);
  }

  private entryFor(place: Place): Entry | undefined {
    const { shape } = this.arithmetic;
    const id = placeId(place);
    const hasRoom = shape.kind === "indexed" || this.entries.size < shape.maxKeys;
    if (hasRoom && !this.entries.has(id)) this.entries.set(id, emptyEntry(place));
    return this.entries.get(id);
  }

  private allIndexes({ index }: Selection): Place[] | undefined {
    const { shape } = this.arithmetic;
    if (shape.kind === "keyed") return undefined;
    if (index) return [{ index }];
    return Array.from({ length: cellCount(shape.dimensions) }, (_, n) => ({ index: cellIndex(shape.dimensions, n) }));
  }
}
