/** How the value of an attribute is stored. Line tables store theirs in the same forms. */
import { DWARF64_ESCAPE, Form } from "../../abi/dwarf.ts";
import type { Cursor } from "./cursor.ts";

/** What the sizes of forms depend on. */
export interface Encoding {
  version: number;
  addressSize: number;
  offsetSize: number;
}

/** Reads the length with which a unit starts. */
export function readInitialLength(cursor: Cursor): { end: number; offsetSize: number } {
  const short = cursor.unsigned(4);
  const [length, offsetSize] = short === DWARF64_ESCAPE ? [cursor.unsigned(8), 8] : [short, 4];
  if (cursor.at + length > cursor.data.length) throw cursor.damaged("is cut short");
  return { end: cursor.at + length, offsetSize };
}

/** Undefined for a form whose values differ in size. */
export function fixedSize(form: number, encoding: Encoding): number | undefined {
  switch (form) {
    case Form.FLAG_PRESENT:
    case Form.IMPLICIT_CONST:
      return 0;
    case Form.DATA1:
    case Form.FLAG:
    case Form.REF1:
    case Form.STRX1:
    case Form.ADDRX1:
      return 1;
    case Form.DATA2:
    case Form.REF2:
    case Form.STRX2:
    case Form.ADDRX2:
      return 2;
    case Form.STRX3:
    case Form.ADDRX3:
      return 3;
    case Form.DATA4:
    case Form.REF4:
    case Form.REF_SUP4:
    case Form.STRX4:
    case Form.ADDRX4:
      return 4;
    case Form.DATA8:
    case Form.REF8:
    case Form.REF_SIG8:
    case Form.REF_SUP8:
      return 8;
    case Form.DATA16:
      return 16;
    case Form.ADDR:
      return encoding.addressSize;
    case Form.REF_ADDR:
      return encoding.version === 2 ? encoding.addressSize : encoding.offsetSize;
    case Form.STRP:
    case Form.LINE_STRP:
    case Form.STRP_SUP:
    case Form.SEC_OFFSET:
    case Form.GNU_REF_ALT:
    case Form.GNU_STRP_ALT:
      return encoding.offsetSize;
    default:
      return undefined;
  }
}

/** A value as it is stored: a constant, an offset or an index. For a string or a block, where it lies in the table. */
export function readForm(cursor: Cursor, form: number, encoding: Encoding): number {
  const size = fixedSize(form, encoding);
  if (size !== undefined) return form === Form.FLAG_PRESENT ? 1 : cursor.unsigned(size);
  const start = cursor.at;
  switch (form) {
    case Form.SDATA:
    case Form.UDATA:
    case Form.REF_UDATA:
    case Form.STRX:
    case Form.ADDRX:
    case Form.LOCLISTX:
    case Form.RNGLISTX:
    case Form.GNU_ADDR_INDEX:
    case Form.GNU_STR_INDEX:
      return cursor.leb128(form === Form.SDATA);
    case Form.STRING:
      cursor.skipString();
      return start;
    case Form.BLOCK:
    case Form.EXPRLOC:
      cursor.skip(cursor.leb128());
      return start;
    case Form.BLOCK1:
    case Form.BLOCK2:
    case Form.BLOCK4:
      cursor.skip(cursor.unsigned(form === Form.BLOCK1 ? 1 : form === Form.BLOCK2 ? 2 : 4));
      return start;
    default:
      throw cursor.damaged(`has a value of the unknown form 0x${form.toString(16)}`);
  }
}
