import { GLOBAL_CPU, type Cell, type Dimension, type Key, type ReadRequest, type Row } from "./counter.ts";
import type { EventInfo } from "../query/event.ts";
import { globMatcher } from "../query/glob.ts";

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
export function mergeCell(cell: Cell, other: Cell): void {
  addToCell(cell, other.value);
  cell.overflow ||= other.overflow;
  cell.underflow ||= other.underflow;
}

/** Appends the rows that `request` wants of one cell, given its value on each possible CPU and its global value. */
export function pushRows(
  rows: Row[],
  place: { key: Key } | { index: number[] },
  values: { cpus: readonly Cell[]; global?: Cell },
  request: ReadRequest,
): void {
  const push = (cell: Cell, cpu?: number): void => {
    if (!request.zeros && isEmpty(cell)) return;
    const { value, overflow, underflow } = cell;
    const row: Row =
      "key" in place
        ? { key: place.key, value, overflow, underflow }
        : { index: place.index, value, overflow, underflow };
    if (cpu !== undefined) row.cpu = cpu;
    rows.push(row);
  };
  if (request.perCpu) {
    if (values.global) push(values.global, GLOBAL_CPU);
    values.cpus.forEach((cell, cpu) => push(cell, cpu));
    return;
  }
  const total = values.global ? { ...values.global } : emptyCell();
  for (const cell of values.cpus) mergeCell(total, cell);
  push(total);
}

/** What globs match: a key's values joined by commas. */
export const keyText = (key: Key): string => Object.values(key).map(String).join(",");

export function keySelector(keyGlob: string | undefined): (key: Key) => boolean {
  if (keyGlob === undefined) return () => true;
  const matches = globMatcher(keyGlob);
  return (key) => matches(keyText(key));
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

export const expandKeyTemplate = (template: string, event: Pick<EventInfo, "provider" | "shortName">): string =>
  template.replace(/\{(event_name|provider_name)\}/g, (_, name) =>
    name === "event_name" ? event.shortName : event.provider,
  );

/** Equal for equal keys, even if a file has quoted a number. */
export const keyIdentity = (key: Key): string =>
  JSON.stringify(Object.values(key).map((value) => (value === null ? null : String(value))));
