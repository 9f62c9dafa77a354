import { Attribute, Form, RangeEntry } from "../../abi/dwarf.ts";
import type { Cursor } from "./cursor.ts";
import type { Entry, Unit } from "./unit.ts";

/** A list starts with its first range, or with the base address for it. */
const MAX_ENTRIES = 2;

function firstInRanges(unit: Unit, cursor: Cursor, base: number): number | undefined {
  const start = cursor.signed(unit.addressSize);
  const end = cursor.unsigned(unit.addressSize);
  if (start === -1) return end + cursor.unsigned(unit.addressSize);
  return end === 0 ? undefined : base + (start < 0 ? start + 256 ** unit.addressSize : start);
}

function firstInRangeList(unit: Unit, cursor: Cursor, base: number): number | undefined {
  for (let count = 0; count < MAX_ENTRIES; count++) {
    const kind = cursor.byte();
    if (kind === RangeEntry.BASE_ADDRESS) base = cursor.unsigned(unit.addressSize);
    else if (kind === RangeEntry.BASE_ADDRESSX) base = unit.indexedAddress(cursor.leb128());
    else if (kind === RangeEntry.OFFSET_PAIR) return base + cursor.leb128();
    else if (kind === RangeEntry.START_END || kind === RangeEntry.START_LENGTH)
      return cursor.unsigned(unit.addressSize);
    else return kind === RangeEntry.END_OF_LIST ? undefined : unit.indexedAddress(cursor.leb128());
  }
  return undefined;
}

/** Where the code of an entry starts. Of a function in several pieces, compilers list the one with its start first. */
export function startAddress(entry: Entry): number | undefined {
  const { unit } = entry;
  const ranges = entry.number(Attribute.RANGES);
  if (ranges === undefined) return entry.address(Attribute.LOW_PC);
  const base = unit.root.address(Attribute.LOW_PC) ?? 0;
  if (unit.version < 5) return firstInRanges(unit, unit.file.cursor("ranges", ranges), base);
  const offset =
    entry.form(Attribute.RANGES) === Form.RNGLISTX
      ? (unit.root.number(Attribute.RNGLISTS_BASE) ?? 0) +
        unit.element("rnglists", Attribute.RNGLISTS_BASE, ranges, unit.offsetSize)
      : ranges;
  return firstInRangeList(unit, unit.file.cursor("rnglists", offset), base);
}
