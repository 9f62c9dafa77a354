import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { countResult } from "../../src/counting/result.ts";
import { textFromBytes } from "../../src/common/text.ts";
import { plainColumns } from "../../src/output/columns.ts";
import { countsJson, countsTable } from "../../src/output/counts.ts";
import { csvLine } from "../../src/output/csv.ts";
import { datumText } from "../../src/output/escape.ts";
import { jsonDocument, jsonText, keyMembers } from "../../src/output/json.ts";
import { markdownText } from "../../src/output/markdown.ts";
import { columnOf } from "../../src/query/columns.ts";
import { watchFormats } from "../../src/features/watch/report.ts";

const seeded = { seed: 2, numRuns: 2000 };
const steering = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/u;
const pieces = [
  "\x1b",
  "\n",
  "\x7f",
  "\u009b",
  "\u202e",
  "\\",
  "x1b",
  "u009b",
  '"',
  "'",
  " ",
  "null",
  "-",
  "=",
  ",",
  "é",
];
const piece = fc.constantFrom(...pieces.map((text) => Buffer.from(text)), Buffer.of(0x9b), Buffer.of(0xff));
const value = fc.option(fc.array(piece, { maxLength: 3 }).map((parts) => textFromBytes(Buffer.concat(parts))));

describe.each([
  ["table", datumText],
  ["csv", (datum) => csvLine([datum]).slice(0, -1)],
  ["markdown", (datum) => markdownText(datumText(datum))],
  ["json", jsonText],
])("%s", (_, render) => {
  test("keeps distinct values distinct, and lets none steer a terminal", () => {
    const seen = new Map();
    for (const datum of fc.sample(value, { ...seeded, numRuns: 20_000 })) {
      const text = render(datum);
      expect(steering.test(text) || (seen.has(text) && seen.get(text) !== datum), text).toBe(false);
      seen.set(text, datum);
    }
    expect(seen.size).toBeGreaterThan(1000);
  });
});

test("JSON gives back what went in", () => {
  fc.assert(
    fc.property(value, (datum) => JSON.parse(jsonText(datum)) === datum),
    seeded,
  );
});

test("CSV runs no formula, and leaves negative numbers alone", () => {
  expect(csvLine(["=1+1", " @x", "-2", -2n, 'a,"b', "", null])).toBe(`'=1+1,' @x,'-2,-2,"a,""b","",\n`);
});

test("Markdown shows markup as text", () => {
  expect(markdownText("a|<b>[c](http://d) *e* _f_ @g syscall:exit_group")).toBe(
    String.raw`a\|\<b\>\[c\](http\://d) \*e\* \_f\_ \@<!-- -->g syscall:exit_group`,
  );
});

const row = (key, value, flags) => ({ key, value, overflow: false, underflow: false, ...flags });

function resultOf(by, rows, { dropped = 0n, ...arrangement } = {}) {
  const source = {
    backend: "bpf",
    shape: { kind: "keyed", by, maxKeys: 4 },
    columns: [by.map((source) => columnOf(source))],
    perCpu: false,
  };
  const result = countResult({ rows, dropped, unreadable: 0n, caveats: [] }, source, arrangement);
  return { ...result, rows: [...result.rows] };
}

test("a count beyond 2^53 keeps its digits, and has them as text too", () => {
  const result = resultOf(["fd"], [row({ fd: 1n }, 2n ** 53n - 1n), row({ fd: 2n }, 2n ** 63n - 1n)]);
  const text = [...jsonDocument(countsJson(result))].join("");
  expect(text).toContain('"value":9223372036854775807,"value_text":"9223372036854775807"');
  expect(text).toContain('"value":9007199254740991,"overflow"');
  expect(JSON.parse(text).total_text).toBe("9232379236109516798");
});

test("the total and the caveats cover rows that a limit hides", () => {
  const rows = [row({ fd: 1n }, -5n, { overflow: true }), row({ fd: 2n }, 9n)];
  const result = resultOf(["fd"], rows, { limit: 1, dropped: 3n });
  expect(result).toMatchObject({ total: 4n, exact: false, selected: 2, rows: [{ value: 9n }] });
  expect(result.caveats.map(({ code }) => code)).toEqual(["dropped", "overflow"]);
});

test("keys sort as numbers, then strings, then null", () => {
  const rows = [null, "ENOENT", 10n, 9n].map((errno) => row({ errno }, 1n));
  expect(resultOf(["errno"], rows, { sort: "key" }).rows.map(({ key }) => key.errno)).toEqual([
    9n,
    10n,
    "ENOENT",
    null,
  ]);
});

test("rows sort exactly, however large their numbers", () => {
  const integer = fc.oneof(fc.bigInt(-3n, 3n), fc.bigInt(2n ** 60n, 2n ** 60n + 3n));
  const order = (a, b) => (a < b ? -1 : Number(a > b));
  const sorts = fc.property(fc.array(fc.tuple(integer, integer)), (pairs) => {
    const rows = pairs.map(([n, count]) => row({ n }, count));
    const expected = rows.toSorted((a, b) => order(b.value, a.value) || order(a.key.n, b.key.n));
    expect(resultOf(["n"], rows).rows).toEqual(expected);
  });
  fc.assert(sorts, { ...seeded, numRuns: 200 });
});

test("a stream's lines hold what the general encoder gives", () => {
  const edge = fc.constantFrom(0n, 9n, 10n, 2n ** 31n - 1n, 2n ** 31n);
  const capture = fc.oneof(value, edge, fc.bigInt(-(2n ** 63n), 2n ** 64n), fc.nat().map(BigInt));
  const records = fc.sample(fc.tuple(capture, capture), seeded);
  const encode = watchFormats.json().hitFormatter({ name: "n", token: "1", captures: ["a", "b"] });
  const hit = ([a, b]) => {
    const { key: captures, key_text: captures_text } = keyMembers({ a, b });
    return `${jsonText({ type: "hit", notifier: "n", token: "1", captures, captures_text })}\n`;
  };
  expect(encode(records).toString()).toBe(records.map(hit).join(""));
});

test("a log2 key is a histogram, in the order of its buckets", () => {
  const rows = [
    [12n, 1n],
    [-1n, 2n],
    [0n, 4n],
  ].map(([bucket, count]) => row({ "log2(x)": bucket }, count));
  expect([...plainColumns(countsTable(resultOf(["log2(x)"], rows)))].join("").split(/^/m)).toEqual([
    "LOG2(X)  RANGE     VALUE  HISTOGRAM\n",
    `     -1  negative      2  ${"#".repeat(20)}\n`,
    `      0  [0,2)         4  ${"#".repeat(40)}\n`,
    `     12  [4K,8K)       1  ${"#".repeat(10)}\n`,
  ]);
});

test("a long answer is written in small pieces", () => {
  const result = resultOf(
    ["n"],
    Array.from({ length: 50_000 }, (_, n) => row({ n: BigInt(n) }, 1n)),
  );
  for (const pieces of [jsonDocument(countsJson(result)), plainColumns(countsTable(result))]) {
    const lengths = Array.from(pieces, ({ length }) => length);
    expect(lengths.length).toBeGreaterThan(5);
    expect(lengths.every((length) => length < 70_000)).toBe(true);
  }
});
