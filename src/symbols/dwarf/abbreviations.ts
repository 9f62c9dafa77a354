import { Form } from "../../abi/dwarf.ts";
import type { Cursor } from "./cursor.ts";
import { fixedSize, type Encoding } from "./forms.ts";

/** Attributes may take no room, so without a limit each byte of a unit could ask for endless work. */
const MAX_ATTRIBUTES = 64;

export interface AttributeSpec {
  name: number;
  form: number;
  /** The value, if the form is IMPLICIT_CONST. */
  constant: number;
}

/** The shape that several entries share. */
export interface Abbreviation {
  tag: number;
  hasChildren: boolean;
  attributes: AttributeSpec[];
  /** How many bytes the values take; -1 if that differs between entries. */
  size: number;
}

/** Reads one table, which is indexed by the code that an entry starts with. */
export function readAbbreviations(cursor: Cursor, encoding: Encoding): Map<number, Abbreviation> {
  const table = new Map<number, Abbreviation>();
  for (let code; cursor.at < cursor.data.length && (code = cursor.leb128()) !== 0;) {
    const tag = cursor.leb128();
    const hasChildren = cursor.byte() !== 0;
    const attributes: AttributeSpec[] = [];
    let size = 0;
    for (;;) {
      const name = cursor.leb128();
      const form = cursor.leb128();
      if (form === 0) break;
      const constant = form === Form.IMPLICIT_CONST ? cursor.leb128(true) : 0;
      if (attributes.push({ name, form, constant }) > MAX_ATTRIBUTES) throw cursor.damaged("has an endless entry");
      const more = fixedSize(form, encoding);
      size = size < 0 || more === undefined ? -1 : size + more;
    }
    table.set(code, { tag, hasChildren, attributes, size });
  }
  return table;
}
