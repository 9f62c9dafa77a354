/** A counter's cells in hitctl's own memory, for the back ends whose tracers give hits or totals. */
import { GLOBAL_CPU } from "./counter.ts";
import type { Cell, Counter, Place, Reading, ReadRequest, Row, Selection } from "./counter.ts";
import { addToCell, pushRows, isEmpty, placeId, emptyCell, cellCount, cellIndex } from "./cells.ts";
import { Ledger } from "./ledger.ts";
import { Selector, isWhole } from "./selection.ts";
import { roomForStacks } from "./stacks.ts";
import { KnownZeros } from "./zeros.ts";
import { withoutRoom, type StackKind } from "../query/stack.ts";
import { addValue, emptyDistribution } from "./statistics.ts";

export type Arithmetic = Pick<Counter, "shape" | "bitness" | "globalSumStep">;

interface StoredCell extends Cell {
  /** What has been added since a reset began, which is all that the reset leaves. */
  sinceReset?: Cell;
}

interface CellValues {
  place: Place;
  /** Has holes for the CPUs that had no hit. */
  cpus: StoredCell[];
  global: StoredCell;
}

const storesOf = ({ cpus, global }: CellValues): StoredCell[] => [global, ...Object.values(cpus)];

export class CellStore {
  dropped = 0n;
  unreadable = 0n;
  unpaired = 0n;
  /** Under `--stats` this has the hits, in place of `cells`. */
  private readonly ledger = new Ledger();
  private readonly cells = new Map<string, CellValues>();
  /** A route that no hit changes brings the same place each time, so its id is kept rather than spelled again. */
  private readonly ids = new WeakMap<Place, string>();

  /** `stacks` are the parts of a key that are stacks, by name. */
  constructor(
    private readonly arithmetic: Arithmetic,
    private readonly stacks: ReadonlyMap<string, StackKind> = new Map(),
  ) {}

  /**
   * Adds `hits` hits of `amount` each on one CPU, or on `GLOBAL_CPU`. With no place, or no room, they are dropped.
   * Under `--stats` each hit adds 1, and `amount` is its value.
   */
  count(wanted: Place | undefined, cpu: number, hits = 1n, amount = 1n): void {
    if (hits === 0n) return;
    const place = wanted && this.stacks.size > 0 ? this.withRoom(wanted) : wanted;
    const { shape } = this.arithmetic;
    if (shape.kind === "keyed" && shape.stats !== undefined && place && "key" in place) {
      const stats = emptyDistribution();
      addValue(stats, amount, hits);
      if (!this.ledger.add(place.key, cpu, stats, shape.maxKeys)) this.dropped += hits;
      return;
    }
    const values = place && this.valuesAt(place);
    if (!values) {
      this.dropped += hits;
      return;
    }
    const cell = cpu === GLOBAL_CPU ? values.global : (values.cpus[cpu] ??= emptyCell());
    const moved = cpu === GLOBAL_CPU ? 0n : this.movedToGlobal(cell.value + hits * amount, hits);
    this.add(cell, hits * amount - moved);
    if (moved !== 0n) this.add(values.global, moved);
  }

  /** `knownKeys` are those that an attached rule is known to count under, which `--zeros` shows. */
  read(request: ReadRequest, knownKeys: () => Iterable<Place>): Reading {
    const { dropped, unreadable, unpaired } = this;
    const selector = new Selector(request);
    const rows: Row[] = [];
    const zeros = new KnownZeros(rows, () => this.indexes(request) ?? knownKeys(), request);
    const { recent } = this.ledger.read(request, selector, zeros);
    for (const values of this.cells.values())
      if (selector.has(values.place)) pushRows(zeros, values.place, values, request);
    zeros.fill(dropped);
    return {
      rows,
      ...(recent && { recent }),
      dropped,
      unreadable,
      ...(unpaired > 0n && { unpaired }),
      caveats: selector.caveats(),
    };
  }

  /** Returns the step that takes away what the selected cells hold now, and leaves whatever comes meanwhile. */
  prepareReset(selection: Selection): () => void {
    const selector = new Selector(selection);
    const taken = [...this.cells].filter(([, { place }]) => selector.has(place));
    for (const [, values] of taken) for (const cell of storesOf(values)) cell.sinceReset = emptyCell();
    const { dropped, unreadable, unpaired } = isWhole(selection) ? this : { dropped: 0n, unreadable: 0n, unpaired: 0n };
    this.ledger.beginReset();
    return () => {
      this.ledger.commitReset(selection);
      this.unpaired -= unpaired;
      this.dropped -= dropped;
      this.unreadable -= unreadable;
      for (const [id, values] of taken) {
        for (const cell of storesOf(values)) Object.assign(cell, cell.sinceReset, { sinceReset: undefined });
        if (storesOf(values).every(isEmpty)) this.cells.delete(id);
      }
    };
  }

  /** A new key loses its stacks once the room for such keys is taken. */
  private withRoom(place: Place): Place {
    const { shape } = this.arithmetic;
    if (shape.kind !== "keyed" || !("key" in place)) return place;
    const present = shape.stats === undefined ? this.cells : this.ledger.state.totals;
    if (present.size < roomForStacks(shape.maxKeys, shape.by.length) || present.has(placeId(place))) return place;
    return {
      key: { ...place.key, ...Object.fromEntries([...this.stacks].map(([name, kind]) => [name, withoutRoom(kind)])) },
    };
  }

  private add(cell: StoredCell, amount: bigint): void {
    addToCell(cell, amount, this.arithmetic.bitness);
    if (cell.sinceReset) addToCell(cell.sinceReset, amount, this.arithmetic.bitness);
  }

  /** What `hits` single additions that lead to `total` move, half a step each time that the step is passed. */
  private movedToGlobal(total: bigint, hits: bigint): bigint {
    if (this.arithmetic.globalSumStep < 2) return 0n;
    const step = BigInt(this.arithmetic.globalSumStep);
    const half = step / 2n;
    const sign = total < 0n ? -1n : 1n;
    const excess = sign * total - step;
    if (excess <= 0n) return 0n;
    const moves = (excess + half - 1n) / half;
    return sign * half * (moves < hits ? moves : hits);
  }

  private valuesAt(place: Place): CellValues | undefined {
    const { shape } = this.arithmetic;
    const id = this.ids.get(place) ?? placeId(place);
    let values = this.cells.get(id);
    if (!values && (shape.kind === "indexed" || this.cells.size < shape.maxKeys)) {
      values = { place, cpus: [], global: emptyCell() };
      this.cells.set(id, values);
      this.ids.set(place, id);
    }
    return values;
  }

  private indexes({ index }: Selection): Place[] | undefined {
    const { shape } = this.arithmetic;
    if (shape.kind === "keyed") return undefined;
    if (index) return [{ index }];
    return Array.from({ length: cellCount(shape.dimensions) }, (_, n) => ({ index: cellIndex(shape.dimensions, n) }));
  }
}
