/** Small builders of JSON Schema, and the parts that several outputs share. */

/** Marks the schema of a member that may have a twin, and holds the twin's schema. It is left out of the files. */
const TWIN = Symbol("twin");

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
export const nullable = ({ [TWIN]: twin, ...schema }) => ({
  ...either(schema, { type: "null" }),
  ...(twin && { [TWIN]: twin }),
});
export const list = (items) => ({ type: "array", items });
export const map = (values) => ({ type: "object", additionalProperties: values });

const digits = about("The same number as text, only beyond 2^53.", { type: "string", pattern: "^-?\\d+$" });

/** An integer that can lie beyond 2^53. */
export const wide = { ...integer, [TWIN]: digits };
export const wideNatural = { ...natural, [TWIN]: digits };

/** A name that ends in `?` may be absent. Other members are allowed, since later versions add some. */
export function object(given) {
  const members = {};
  for (const [name, { [TWIN]: twin, ...schema }] of Object.entries(given)) {
    members[name] = schema;
    if (twin) members[`${name.replace(/\?$/, "")}_text?`] = twin;
  }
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

export const error = { code: { type: "string", pattern: "^[A-Z_]+$" }, message: string, hint: string };

export const exactness = {
  exact: about("False if a caveat makes the numbers inexact.", boolean),
  caveats: list(object({ code: { type: "string", pattern: "^[a-z_]+$" }, message: string })),
};

export const plainValues = about(
  "Named by their expressions. Null could not be read.",
  map({ type: ["integer", "string", "null"] }),
);

/** A key, or a record's captures. */
export const values = {
  ...plainValues,
  [TWIN]: about("The same with every integer as text, only if one is beyond 2^53.", map({ type: ["string", "null"] })),
};

export const workload = about(
  "How the command ended.",
  object({ exit_code: nullable(natural), signal: nullable(string) }),
);

/** The members of `run`, `counter read` and their like. `place` is a row's key or index, and its other members. */
export const counts = (place) => ({
  backend,
  ...exactness,
  total: about("The sum of the selected rows, before any --limit.", wide),
  dropped: about("Hits that found no cell.", natural),
  unreadable: about("Hits that needed a value that could not be read.", natural),
  rows: list(
    either(...place.map((members) => object({ ...members, value: wide, overflow: boolean, underflow: boolean }))),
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
