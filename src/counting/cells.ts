import { GLOBAL_CPU } from "./counter.ts";
import type { Cell, Dimension, Key, Reading, ReadRequest, Row, RowSink, Place } from "./counter.ts";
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
  if (cell.value === 0n) cell.value = other.value;
  else if (other.value !== 0n) addToCell(cell, other.value);
  cell.overflow ||= other.overflow;
  cell.underflow ||= other.underflow;
}

function pushRow(rows: RowSink, place: Place, cell: Cell, cpu?: number, parts?: readonly Cell[]): void {
  const { value, overflow, underflow } = cell;
  const row: Row =
    "key" in place
      ? { key: place.key, value, overflow, underflow }
      : { index: place.index, value, overflow, underflow };
  if (cpu !== undefined) row.cpu = cpu;
  if (parts) row.stats = distributionOf(parts);
  rows.push(row);
}

/** Appends the rows that `request` wants of one cell, given its global value and those of the CPUs that have one. */
export function pushRows(
  rows: RowSink,
  place: Place,
  { cpus, global }: { cpus: readonly Cell[]; global?: Cell },
  { perCpu, zeros }: ReadRequest,
): void {
  const hasStats = cpus.length > 0 && cpus[cpus.length - 1]?.stats !== undefined;
  if (perCpu) {
    const cpuCount = zeros ? possibleCpuCount() : cpus.length;
    for (let cpu = global ? GLOBAL_CPU : 0; cpu < cpuCount; cpu++) {
      const cell = (cpu === GLOBAL_CPU ? global : cpus[cpu]) ?? emptyCell();
      if (zeros || !isEmpty(cell)) pushRow(rows, place, cell, cpu, hasStats ? [cell] : undefined);
    }
    return;
  }
  const total = emptyCell();
  if (global) mergeCell(total, global);
  for (const cell of cpus) if (cell) mergeCell(total, cell);
  if (zeros || !isEmpty(total)) pushRow(rows, place, total, undefined, hasStats ? Object.values(cpus) : undefined);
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

export const cellCount = (dimensions: readonly Dimension[]): number =>
  dimensions.reduce((count, { size }) => count * size, 1);

/** Cells are numbered with the last dimension running fastest. */
export function cellNumber(dimensions: readonly Dimension[], index: readonly number[]): number {
  let number = 0;
  for (let i = 0; i < dimensions.length; i++) number = number * (dimensions[i] as Dimension).size + (index[i] ?? 0);
  return number;
}

export function cellIndex(dimensions: readonly Dimension[], number: number): number[] {
  const index = new Array<number>(dimensions.length);
  for (let i = dimensions.length - 1; i >= 0; i--) {
    const { size } = dimensions[i] as Dimension;
    index[i] = number % size;
    number = Math.floor(number / size);
  }
  return index;
}

/** Equal for equal keys, even if a file has quoted a number. */
export const keyIdentity = (key: Key): string =>
  JSON.stringify(Object.values(key).map((value) => (typeof value === "bigint" ? String(value) : value)));
