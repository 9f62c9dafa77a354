/** A field of a tracepoint's record, as its `format` file in tracefs describes it. */
export interface TraceField {
  name: string;
  /** The C type, without `__data_loc`, `__rel_loc` or brackets. */
  cType: string;
  offset: number;
  size: number;
  signed: boolean;
  /** A dynamic field holds a 16-bit offset from the record's start, a relative one from the field's end. */
  storage: "scalar" | "array" | "dynamic" | "relative";
  /** The format and arguments with which the kernel prints the whole record. */
  printing: string;
}

export interface TraceFormat {
  id: number;
  /** Without the `common_` fields that every record has. */
  fields: TraceField[];
}

const FIELD_LINE =
  /field:(?:__(data|rel)_loc )?([^;]*?)\s*(\w+)(\[[^;]*\])?;\s+offset:(\d+);\s+size:(\d+);\s+signed:(\d)/g;

export function parseTraceFormat(text: string): TraceFormat {
  const fields: TraceField[] = [];
  const [declarations = "", printing = ""] = text.split("\nprint fmt:", 2);
  for (const [, location, cType = "", name = "", brackets, offset, size, signed] of declarations.matchAll(FIELD_LINE)) {
    if (name.startsWith("common_")) continue;
    const inline = brackets ? "array" : "scalar";
    fields.push({
      name,
      cType: cType.replace("[]", ""),
      offset: Number(offset),
      size: Number(size),
      signed: signed === "1",
      storage: location === undefined ? inline : location === "data" ? "dynamic" : "relative",
      printing,
    });
  }
  return { id: Number(/^ID: (\d+)/m.exec(text)?.[1]), fields };
}
