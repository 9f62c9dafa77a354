import { GLOBAL_CPU } from "./counter.ts";
import type { Cell, Dimension, Key, Reading, ReadRequest, Row, Place } from "./counter.ts";
import { Selector } from "./selection.ts";
import { distributionOf, emptyDistribution, type Distribution } from "./statistics.ts";
import { possibleCpuCount } from "../sys/kernel/cpus.ts";

export const emptyCell = (): Cell => ({ value: 0n, overflow: false, underflow: false });

export const isEmpty = (cell: Cell): boolean => cell.value === 0n && !cell.overflow && !cell.underflow;

/** Modular addition with sticky flags. */
export function addToCell(cell: Cell, amount: bigint, bitness: 32 | 64 = 64): void {
  const sum = cell.value + amount;
  cell.value = BigInt.asIntN(bitness, sum);
  cell.overflow ||= sum > cell.value;
  cell.underflow ||= sum < cell.value;
}

/** Adds `other` in 64 bits and takes over its flags. */
function mergeCell(cell: Cell, other: Cell): void {
  addToCell(cell, other.value);
  cell.overflow ||= other.overflow;
  cell.underflow ||= other.underflow;
}

/** Appends the rows that `request` wants of one cell, given its global value and those of the CPUs that have one. */
export function pushRows(
  rows: Row[],
  place: Place,
  values: { cpus: readonly Cell[]; global?: Cell },
  request: ReadRequest,
): void {
  const hasStats = values.cpus.at(-1)?.stats !== undefined;
  const push = (cell: Cell, cpu?: number, parts?: readonly Cell[]): void => {
    if (!request.zeros && isEmpty(cell)) return;
    const { value, overflow, underflow } = cell;
    const row: Row =
      "key" in place
        ? { key: place.key, value, overflow, underflow }
        : { index: place.index, value, overflow, underflow };
    if (cpu !== undefined) row.cpu = cpu;
    if (hasStats) row.stats = distributionOf(parts ?? [cell]);
    rows.push(row);
  };
  if (request.perCpu) {
    if (values.global) push(values.global, GLOBAL_CPU);
    const cpuCount = request.zeros ? possibleCpuCount() : values.cpus.length;
    for (let cpu = 0; cpu < cpuCount; cpu++) push(values.cpus[cpu] ?? emptyCell(), cpu);
    return;
  }
  const total = values.global ? { ...values.global } : emptyCell();
  values.cpus.forEach((cell) => mergeCell(total, cell));
  push(total, undefined, hasStats ? Object.values(values.cpus) : undefined);
}

/** Equal for equal places. A key's names take part, since a template's `name` may have the text of an `event`. */
export function placeId(place: Place | Row): string {
  if ("index" in place && place.index) return place.index.join();
  let id = "";
  for (const [name, value] of Object.entries((place as Row).key ?? {})) {
    id += `${name}=${typeof value === "bigint" ? value : JSON.stringify(value)},`;
  }
  return id;
}

/** The same for the same cell in every reading. */
export const identityOf = (row: Row): string => `${placeId(row)}@${row.cpu}`;

/** Adds up the rows of each cell. A back end that keeps addresses has several for one stack of names. */
export function mergeRows(rows: readonly Row[]): Row[] {
  const merged = new Map<string, Row>();
  for (const row of rows) {
    const identity = identityOf(row);
    const first = merged.get(identity);
    if (first) mergeCell(first, row);
    else merged.set(identity, row);
  }
  return [...merged.values()];
}

/** Gives, by a row's identity, its values since the reading before; undefined if those were not kept. */
export function recentStats({ recent }: Pick<Reading, "recent">): ((identity: string) => Distribution) | undefined {
  const byIdentity = recent && new Map(recent.map((row) => [identityOf(row), row.stats]));
  return byIdentity && ((identity) => byIdentity.get(identity) ?? emptyDistribution());
}

/**
 * Under `--zeros`, appends a row of 0 for each selected place in `known` that has no row. After hits were dropped for
 * want of room it adds no key, since those hits may have had any key that is missing.
 */
export function withZeros(rows: Row[], known: () => Iterable<Place>, request: ReadRequest, dropped: bigint): Row[] {
  if (!request.zeros) return rows;
  const present = new Set(rows.map(placeId));
  const selector = new Selector(request);
  const zero = { cpus: [], global: emptyCell() };
  for (const place of known()) {
    if ("key" in place && dropped !== 0n) break;
    const id = placeId(place);
    if (!present.has(id) && selector.has(place)) pushRows(rows, place, zero, request);
    if ("key" in place) present.add(id);
  }
  return rows;
}

export const cellCount = (dimensions: readonly Dimension[]): number =>
  dimensions.reduce((count, { size }) => count * size, 1);

/** Cells are numbered with the last dimension running fastest. */
export const cellNumber = (dimensions: readonly Dimension[], index: readonly number[]): number =>
  dimensions.reduce((number, { size }, i) => number * size + (index[i] ?? 0), 0);

export function cellIndex(dimensions: readonly Dimension[], number: number): number[] {
  const index: number[] = [];
  for (const { size } of dimensions.toReversed()) {
    index.unshift(number % size);
    number = Math.floor(number / size);
  }
  return index;
}

/** Equal for equal keys, even if a file has quoted a number. */
export const keyIdentity = (key: Key): string =>
  JSON.stringify(Object.values(key).map((value) => (typeof value === "bigint" ? String(value) : value)));
