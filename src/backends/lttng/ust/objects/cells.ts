/** A counter's cells. They live here and not in the programs, so they outlast them and a reset loses no hit. */
import { addToCell, emptyCell, isEmpty, keySelector, pushRows } from "../../../../counting/cells.ts";
import type { Cell, Counter, Key, ReadRequest, Row, Selection } from "../../../../counting/counter.ts";
import { possibleCpuCount } from "../../../../sys/kernel/cpus.ts";

export type Place = { key: Key } | { index: number[] };
export type CellOptions = Pick<Counter, "shape" | "bitness" | "globalSumStep">;

interface Values {
  place: Place;
  cpus: Cell[];
  global: Cell;
}

export const placeId = (place: Place): string => JSON.stringify(place);

const blank = (place: Place): Values => ({
  place,
  cpus: Array.from({ length: possibleCpuCount() }, emptyCell),
  global: emptyCell(),
});

const partsOf = ({ cpus, global }: Values): Cell[] => [global, ...cpus];

function selector({ index, keyGlob }: Selection): (place: Place) => boolean {
  const wantsKey = keySelector(keyGlob);
  return (place) => ("key" in place ? wantsKey(place.key) : (index?.every((at, i) => at === place.index[i]) ?? true));
}

export class Cells {
  private readonly values = new Map<string, Values>();

  constructor(private readonly options: CellOptions) {}

  /** Adds hits that came one by one on `cpu`. False if their key finds no room. */
  count(place: Place, hits: bigint, cpu: number): boolean {
    const values = this.at(place);
    const cell = values?.cpus[cpu];
    if (!values || !cell) return false;
    const step = BigInt(this.options.globalSumStep);
    const half = step / 2n;
    const excess = cell.value + hits - step;
    const moved = half > 0n && excess > 0n ? ((excess + half - 1n) / half) * half : 0n;
    addToCell(cell, hits - moved, this.options.bitness);
    addToCell(values.global, moved, this.options.bitness);
    return true;
  }

  addToGlobal(place: Place, amount: bigint): void {
    const values = this.at(place);
    if (values) addToCell(values.global, amount, this.options.bitness);
  }

  /** `untouched` are places to show as zeros if they are asked for. */
  rows(request: ReadRequest, untouched: Iterable<Place>): Row[] {
    const isSelected = selector(request);
    const all = new Map(this.values);
    for (const place of request.zeros ? untouched : []) {
      if (isSelected(place) && !all.has(placeId(place))) all.set(placeId(place), blank(place));
    }
    const rows: Row[] = [];
    for (const values of all.values()) if (isSelected(values.place)) pushRows(rows, values.place, values, request);
    return rows;
  }

  /** Returns the step that takes away what the selected cells hold now. */
  prepareReset(selection: Selection): () => void {
    const isSelected = selector(selection);
    const taken = [...this.values]
      .filter(([, { place }]) => isSelected(place))
      .map(([id, values]) => ({ id, values, parts: partsOf(values).map((cell) => ({ cell, before: { ...cell } })) }));
    return () => {
      for (const { id, values, parts } of taken) {
        for (const { cell, before } of parts) {
          cell.value = BigInt.asIntN(this.options.bitness, cell.value - before.value);
          cell.overflow &&= !before.overflow;
          cell.underflow &&= !before.underflow;
        }
        if (partsOf(values).every(isEmpty)) this.values.delete(id);
      }
    };
  }

  private at(place: Place): Values | undefined {
    const { shape } = this.options;
    const id = placeId(place);
    if (!this.values.has(id) && (shape.kind === "indexed" || this.values.size < shape.maxKeys)) {
      this.values.set(id, blank(place));
    }
    return this.values.get(id);
  }
}
