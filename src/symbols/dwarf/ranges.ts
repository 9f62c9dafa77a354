import { Attribute, Form, RangeEntry } from "../../abi/dwarf.ts";
import { lastAtOrBelow } from "../addresses/function-table.ts";
import type { Cursor } from "./cursor.ts";
import type { Entry, Unit } from "./unit.ts";

export type Range = [start: number, end: number];

const CONSTANT_FORMS: readonly number[] = [
  Form.DATA1,
  Form.DATA2,
  Form.DATA4,
  Form.DATA8,
  Form.UDATA,
  Form.SDATA,
  Form.IMPLICIT_CONST,
];

/** Before DWARF 5. A pair that begins with the largest address gives the base for those that follow. */
function* inRanges({ addressSize }: Unit, cursor: Cursor, base: number): Generator<Range> {
  for (;;) {
    const [start, end] = [cursor.signed(addressSize), cursor.unsigned(addressSize)];
    cursor.spend(2 * addressSize);
    if (start === -1) base = end;
    else if (start === 0 && end === 0) return;
    else yield [base + (start < 0 ? start + 256 ** addressSize : start), base + end];
  }
}

function* inRangeList(unit: Unit, cursor: Cursor, base: number): Generator<Range> {
  const address = (): number => cursor.unsigned(unit.addressSize);
  const indexed = (): number => unit.indexedAddress(cursor.leb128());
  const withLength = (start: number): Range => [start, start + cursor.leb128()];
  for (let kind; (kind = cursor.byte()) !== RangeEntry.END_OF_LIST; cursor.spend(3)) {
    if (kind === RangeEntry.BASE_ADDRESS) base = address();
    else if (kind === RangeEntry.BASE_ADDRESSX) base = indexed();
    else if (kind === RangeEntry.OFFSET_PAIR) yield [base + cursor.leb128(), base + cursor.leb128()];
    else if (kind === RangeEntry.START_END) yield [address(), address()];
    else if (kind === RangeEntry.START_LENGTH) yield withLength(address());
    else if (kind === RangeEntry.STARTX_ENDX) yield [indexed(), indexed()];
    else if (kind === RangeEntry.STARTX_LENGTH) yield withLength(indexed());
    else throw cursor.damaged("has a range of an unknown kind");
  }
}

/** The code of an entry. Of a function in several pieces, compilers list the one with its start first. */
export function rangesOf(entry: Entry): Iterable<Range> {
  const { unit } = entry;
  const ranges = entry.number(Attribute.RANGES);
  if (ranges === undefined) {
    const start = entry.address(Attribute.LOW_PC);
    if (start === undefined) return [];
    const isLength = CONSTANT_FORMS.includes(entry.form(Attribute.HIGH_PC) ?? 0);
    const end = isLength ? start + (entry.number(Attribute.HIGH_PC) ?? 0) : entry.address(Attribute.HIGH_PC);
    return [[start, end ?? start]];
  }
  const base = unit.root.address(Attribute.LOW_PC) ?? 0;
  if (unit.version < 5) return inRanges(unit, unit.file.cursor("ranges", ranges), base);
  const offset =
    entry.form(Attribute.RANGES) === Form.RNGLISTX
      ? (unit.root.number(Attribute.RNGLISTS_BASE) ?? 0) +
        unit.element("rnglists", Attribute.RNGLISTS_BASE, ranges, unit.offsetSize)
      : ranges;
  return inRangeList(unit, unit.file.cursor("rnglists", offset), base);
}

export function startAddress(entry: Entry): number | undefined {
  const [first] = rangesOf(entry);
  return first?.[0];
}

/** Finds which of some things lies at an address. Code that the linker has discarded is at 0, and is left out. */
export class RangeIndex<T> {
  private readonly ranges: { start: number; end: number; value: T }[] = [];
  private starts: number[] | undefined;

  add(ranges: Iterable<Range>, value: T): void {
    for (const [start, end] of ranges) if (start > 0 && start < end) this.ranges.push({ start, end, value });
  }

  values(): T[] {
    return this.ranges.map(({ value }) => value);
  }

  /** Nothing may be added afterwards. */
  find(address: number): T | undefined {
    this.starts ??= this.ranges.sort((a, b) => a.start - b.start).map(({ start }) => start);
    const range = this.ranges[lastAtOrBelow(this.starts, address)];
    return range && address < range.end ? range.value : undefined;
  }
}
