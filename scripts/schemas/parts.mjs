/** Small builders of JSON Schema, and the parts that several outputs share. */

export const about = (description, schema) => ({ description, ...schema });
export const string = { type: "string" };
export const boolean = { type: "boolean" };
export const number = { type: "number" };
export const integer = { type: "integer" };
export const natural = { type: "integer", minimum: 0 };
export const time = about("UTC, in ISO 8601.", { type: "string", pattern: "^\\d{4}-\\d\\d-\\d\\dT[\\d:.]+Z$" });
export const hexadecimal = { type: "string", pattern: "^0x[0-9a-fA-F]+$" };
export const oneOf = (...words) => ({ enum: words });
export const either = (...schemas) => ({ anyOf: schemas });
export const nullable = (schema) => either(schema, { type: "null" });
export const list = (items) => ({ type: "array", items });
export const map = (values) => ({ type: "object", additionalProperties: values });

/** A name that ends in `?` may be absent. Other members are allowed, since later versions add some. */
export function object(members) {
  const names = Object.keys(members);
  return {
    type: "object",
    properties: Object.fromEntries(names.map((name) => [name.replace(/\?$/, ""), members[name]])),
    required: names.filter((name) => !name.endsWith("?")),
  };
}

export const optional = (members) =>
  Object.fromEntries(Object.entries(members).map(([name, schema]) => [name.replace(/\??$/, "?"), schema]));

/** A whole answer. */
export const answer = (members) => object({ schema: { const: 1 }, ...members });

export const backend = oneOf("bpf", "lttng", "ust", "perf", "tprof", "ptrace");
export const token = about("An unsigned 64-bit number.", { type: "string", pattern: "^\\d+$" });
export const digits = about("The same count as text, only beyond 2^53.", { type: "string", pattern: "^-?\\d+$" });

export const error = { code: { type: "string", pattern: "^[A-Z_]+$" }, message: string, hint: string };

export const exactness = {
  exact: about("False if a caveat makes the numbers inexact.", boolean),
  caveats: list(object({ code: { type: "string", pattern: "^[a-z_]+$" }, message: string })),
};

export const values = about(
  "Named by their expressions. Null could not be read.",
  map({ type: ["integer", "string", "null"] }),
);

export const workload = about(
  "How the command ended.",
  object({ exit_code: nullable(natural), signal: nullable(string) }),
);

/** The members of `run`, `counter read` and their like. `place` is a row's key or index, and its other members. */
export const counts = (place) => ({
  backend,
  ...exactness,
  total: about("The sum of the selected rows, before any --limit.", integer),
  "total_text?": digits,
  dropped: about("Hits that found no cell.", natural),
  unreadable: about("Hits that needed a value that could not be read.", natural),
  rows: list(
    either(
      ...place.map((members) =>
        object({ ...members, value: integer, "value_text?": digits, overflow: boolean, underflow: boolean }),
      ),
    ),
  ),
});

export const cpu = about("-1 is the global value.", { type: "integer", minimum: -1 });

/** For a counter, whose rows have a key or an index. */
export const cells = (members = {}) =>
  counts([
    { key: values, ...members },
    { index: list(natural), ...members },
  ]);

export const statistics = Object.fromEntries(
  ["sample", "overflow", "buf", "emptybuf", "dropbuf", "dropbuf_sample"].map((name) => [name, natural]),
);
