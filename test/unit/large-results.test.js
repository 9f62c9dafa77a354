/** Rows are kept in typed arrays, sorted by digits and printed as bytes. Each is held to the plain way of doing it. */
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { countResult } from "../../src/counting/result.ts";
import { plainColumns } from "../../src/output/columns.ts";
import { countsJson, countsTable, rowJson } from "../../src/output/counts.ts";
import { csvLine, csvTable } from "../../src/output/csv.ts";
import { datumText } from "../../src/output/escape.ts";
import { jsonDocument, jsonText } from "../../src/output/json.ts";
import { markdownLine, markdownTable, markdownText } from "../../src/output/markdown.ts";
import { columnOf } from "../../src/query/columns.ts";
import { flattened } from "../../src/query/value.ts";

const near = (...centres) => fc.oneof(...centres.map((centre) => fc.bigInt(centre - 3n, centre + 2n)));
const signed = fc.oneof(
  near(0n, 2n ** 31n, 2n ** 53n, -(2n ** 53n), 2n ** 63n - 3n, 3n - 2n ** 63n),
  fc.bigInt(0n, 99_999n),
);
const integer = fc.oneof(signed, near(2n ** 63n, 2n ** 64n - 3n));
const textOf = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 5 });
const text = fc.oneof(
  textOf("a", "b", "c", "1", "\0").map((name) => `/usr/lib/${name}`),
  textOf("a", " ", '"', ",", "=", "|", "\x7f", "é", "þ", "ÿ", "\uff21", "😀", "\u202e"),
);
const keys = {
  integer: fc.record({ a: integer }),
  string: fc.record({ a: text }),
  mixed: fc.record({ a: fc.oneof(integer, text, fc.constant(null)) }),
  "three-part": fc.record({ a: near(0n), b: fc.option(text), c: integer }),
  stack: fc.record({ a: fc.array(fc.constantFrom("main", "f", "f;g"), { maxLength: 4 }) }),
};
const rare = fc.nat(50).map((n) => n === 0);
const cell = { value: fc.oneof(near(3n), signed), overflow: rare, underflow: rare };

const sample = (members, numRuns) =>
  fc.sample(fc.record({ ...members, ...cell }), { seed: 3, numRuns, unbiased: true });

function resultOf(rows, arrangement, shape = { kind: "keyed", by: Object.keys(rows[0].key), maxKeys: 1 }) {
  const columns = shape.by ? [shape.by.map((source) => columnOf(source))] : [];
  const origin = { backend: "bpf", shape, columns, perCpu: "cpu" in rows[0] };
  return countResult({ rows, dropped: 0n, unreadable: 0n, caveats: [] }, origin, arrangement);
}

const kindOf = (value) => (value === null ? 2 : Number(typeof value === "string"));
const compare = (a, b) => kindOf(a) - kindOf(b) || (a < b ? -1 : Number(a > b));

function plainlySorted(rows, sort) {
  const partsOf = ({ key, index, value, cpu = 0 }) =>
    [sort === "value" ? -value : 0, ...(index ?? Object.values(key)), cpu].map(flattened);
  return rows
    .map((row) => ({ row, parts: partsOf(row) }))
    .sort((a, b) => a.parts.reduce((order, part, i) => order || compare(part, b.parts[i]), 0))
    .map(({ row }) => row);
}

/** Comparing text is far quicker than `toEqual` is on so many rows. */
function expectRows(found, expected) {
  const [lines, wanted] = [found, expected].map((rows) =>
    Array.from(rows, ({ key, index, cpu, value, overflow, underflow }) =>
      jsonText([key, index, cpu, value, overflow, underflow]),
    ),
  );
  const at = wanted.findIndex((line, i) => line !== lines[i]);
  expect([found.length, lines.length, lines[at]]).toEqual([wanted.length, wanted.length, wanted[at]]);
}

describe.each(Object.entries(keys))("%s keys", (_, key) => {
  test.each(["value", "key"])("sort by %s, with ties as they came, under any limit", (sort) => {
    const rows = sample({ key }, 20_000);
    const expected = plainlySorted(rows, sort);
    const { total, caveats } = resultOf(rows, { limit: 0 });
    expect(total).toBe(rows.reduce((sum, { value }) => sum + value, 0n));
    for (const limit of [undefined, 1, 2000]) {
      const result = resultOf(rows, { sort, limit });
      expectRows(result.rows, expected.slice(0, limit));
      expect([result.total, result.selected, result.caveats]).toEqual([total, rows.length, caveats]);
    }
  });

  test("are printed in each format as one row alone would be", () => {
    const result = resultOf(sample({ key, cpu: fc.integer({ min: -1, max: 300 }) }, 3000));
    const [rows, table] = [[...result.rows], countsTable(result)];
    const inOrder = ({ key, cpu, value, overflow, underflow }) => rowJson({ key, cpu, value, overflow, underflow });
    const json = [...jsonDocument(countsJson(result))].join("");
    expect(json.slice(json.indexOf(',"rows":'))).toBe(`,"rows":${jsonText(rows.map(inOrder))}}\n`);
    const data = [...table.rows()];
    expect([...csvTable(table)].slice(1).join("")).toBe(data.map(csvLine).join(""));
    const markdown = data.map((row) => markdownLine(row.map((datum) => markdownText(datumText(datum)))));
    expect([...markdownTable(table)].slice(2).join("")).toBe(markdown.join(""));
    if (data.flat().some(Array.isArray)) return;
    const lines = [table.headings.map(({ title }) => title.toUpperCase()), ...data.map((row) => row.map(datumText))];
    const widths = table.headings.map((_, i) => Math.max(...lines.map((cells) => cells[i].length)));
    const pad = (text, i) => text[/number|count/.test(table.headings[i].kind) ? "padStart" : "padEnd"](widths[i]);
    const padded = lines.map((cells) => `${cells.map(pad).join("  ").trimEnd()}\n`);
    expect([...plainColumns(table)].join("")).toBe(padded.join(""));
  });
});

test.each(["value", "key"])("indexes on many CPUs sort by %s", (sort) => {
  const rows = sample({ index: fc.tuple(fc.nat(2), fc.nat(999)), cpu: fc.integer({ min: -1, max: 300 }) }, 20_000);
  const shape = { kind: "indexed", dimensions: [{ size: 3 }, { size: 1000 }] };
  expectRows(resultOf(rows, { sort }, shape).rows, plainlySorted(rows, sort));
});

test("strings that fill several chunks, or are too long for one, come back whole", () => {
  const names = Array.from({ length: 8000 }, (_, n) => `${(n * 7919) % 8000}`.padEnd(n === 7000 ? 70_000 : 400, "x"));
  const rows = names.map((a) => ({ key: { a }, value: 1n, overflow: false, underflow: false }));
  expectRows(resultOf(rows).rows, plainlySorted(rows, "value"));
});

test("a document writes the rows of a result within it in pieces", () => {
  const result = resultOf(sample({ key: keys.integer }, 5000));
  const document = () => ({ counters: [{ name: "a", ...countsJson(result) }, { name: "b" }] });
  const pieces = [...jsonDocument(document())];
  expect(pieces.join("")).toBe(`{"schema":1,${jsonText(document()).slice(1)}\n`);
  expect(Math.max(...pieces.map(({ length }) => length))).toBeLessThan(70_000);
});
