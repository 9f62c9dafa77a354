import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { HitctlError } from "../../src/common/errors.ts";
import { baselineText } from "../../src/features/gates/files/write-baseline.ts";
import { readApplyFile } from "../../src/features/apply/file.ts";
import { readBaseline } from "../../src/features/gates/files/read-baseline.ts";
import { readBudget } from "../../src/features/gates/files/read-budget.ts";
import { sandbox } from "../support/index.js";
import { fixture, hostileNames, write } from "./support.js";

const readers = { budget: readBudget, baseline: readBaseline, apply: (path) => readApplyFile(path, "auto") };
const fixtures = { budget: "budget-v1.yaml", baseline: "baseline-v1.json", apply: "apply-v1.yaml" };

/** What the file means, without where it says so. */
function meaning(kind, content, box = sandbox()) {
  const read = readers[kind](box.path(write(box, "file", content)));
  const replacer = (name, value) =>
    /^(origin|places?|directory)$/.test(name) ? undefined : typeof value === "bigint" ? Number(value) : value;
  return JSON.parse(JSON.stringify(read, replacer));
}

function refusal(kind, content) {
  try {
    meaning(kind, content);
  } catch ({ code, message, hint }) {
    return `${code} ${message.replace(/^\S*\//, "")}; ${hint}`;
  }
  return "accepted";
}

const textOf = (kind) => readFileSync(fixture(fixtures[kind]), "utf8");

test("the version 1 fixtures mean what they did", () => {
  expect(meaning("budget", textOf("budget"))).toEqual({
    counting: { probes: ["syscall:getppid", "syscall:getuid"], by: ["event"], maxKeys: 1000 },
    limits: [
      { kind: "max", glob: "syscall:getppid", bound: 1000 },
      { kind: "max", glob: "syscall:get*", bound: 10_000 },
      { kind: "min", glob: "syscall:getuid", bound: 2 },
    ],
    tolerances: [
      { glob: "*", amount: { millionths: 50_000, count: 0 } },
      { glob: "syscall:getuid", amount: { millionths: 0, count: 10 } },
    ],
    ignores: [],
    rewrites: [],
  });
  expect(baselineText(readBaseline(fixture(fixtures.baseline)))).toBe(textOf("baseline"));
  const { counters, notifiers } = meaning("apply", textOf("apply"));
  expect(counters[1]).toEqual({
    backend: "auto",
    enabled: false,
    spec: {
      name: "sizes",
      shape: { kind: "indexed", dimensions: [{ size: 24, overflow: 23 }] },
      bitness: 32,
      globalSumStep: 10_000,
      coalesceHits: true,
      rules: [
        {
          probes: ["syscall:write", "syscall:read"],
          filter: "fd > 2",
          index: ["log2(count)"],
          sum: "count",
          token: "7",
          scope: { uid: 3999999 },
        },
      ],
    },
  });
  expect(notifiers[0].spec).toMatchObject({ captures: ["comm", "filename"], bufferSize: 65_536, errorIndex: 5 });
});

const utf16 = (text) => Buffer.from(`\ufeff${text}`, "utf16le");

const savedForms = {
  "a byte order mark": (text) => `\ufeff${text}`,
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  "UTF-16 with CRLF": (text) => utf16(text.replaceAll("\n", "\r\n")),
  "big-endian UTF-16": (text) => utf16(text).swap16(),
  "UTF-16 with no byte order mark": (text) => Buffer.from(text, "utf16le"),
  "big-endian UTF-16 with no byte order mark": (text) => Buffer.from(text, "utf16le").swap16(),
  "UTF-16 and a newline of one byte": (text) => Buffer.concat([utf16(text), Buffer.from("\n")]),
  "no last newline": (text) => text.trimEnd(),
  "# comments, one in Latin-1": (text) => Buffer.from(`# café\n${text.replaceAll("\n", " # why\n")}`, "latin1"),
  "quoted numbers": (text) => text.replace(/(?<=: )\d+(?=,?$)/gm, '"$&"'),
  "1_000": (text) => text.replace(/\b1000\b/, "1_000"),
  "10k": (text) => text.replace(/\b(10?)000\b/g, "$1k"),
};

const jsonForms = {
  "// and /* comments": (text) =>
    `// head\n${text.replaceAll(",\n", ', // it\'s "why"\n').replace("{", "{ /* a\nb */")}`,
  "tabs and trailing commas": (text) => text.replaceAll("  ", "\t").replace(/([^[{,\s])\n(?=\s*[\]}])/g, "$1,\n"),
  "one line": (text) => JSON.stringify(JSON.parse(text)),
};

describe.each(Object.keys(readers))("a %s file", (kind) => {
  const data = parse(textOf(kind));
  const [yaml, json] = [stringify(data), `${JSON.stringify(data, null, 2)}\n`];
  const cases = [
    ...Object.entries(savedForms).map(([name, save]) => [`YAML with ${name}`, yaml, save]),
    ...Object.entries({ ...savedForms, ...jsonForms }).map(([name, save]) => [`JSON with ${name}`, json, save]),
  ];

  test.each(cases)("means the same as %s", (_, text, save) => {
    expect(save(text)).not.toEqual(text);
    expect(meaning(kind, save(text))).toEqual(meaning(kind, textOf(kind)));
  });

  test("is refused with its line and the cause", () => {
    const line = yaml.split("\n").length;
    expect(refusal(kind, `${yaml}versoin: 1\n`)).toContain(
      `BAD_FILE file:${line}: unknown field 'versoin'; did you mean version?`,
    );
    expect(refusal(kind, `${yaml}version: 1\n`)).toContain(`file:${line}: 'version' is given twice, first on line 1`);
    expect(refusal(kind, `${yaml}---\n${yaml}`)).toContain(`file:${line}: a second document`);
    expect(refusal(kind, yaml.replace("version: 1", "version: 2\nnovelty: 1"))).toMatch(
      /^NEWER_FORMAT file:1: .* version 2/,
    );
    expect(refusal(kind, yaml.replace(/\b1000\b/, "1,000"))).toMatch(/file:\d+: .*'1,000'.*write 1000/);
    expect(refusal(kind, json.replace(",", ',\n"version": 1,'))).toContain("file:3: 'version' is given twice");
    expect(refusal(kind, json.slice(0, -10))).toMatch(/^BAD_FILE file:\d+: not valid YAML or JSON/);
    expect(refusal(kind, "```yaml\n" + yaml + "```\n")).toMatch(/file:1: .*Markdown fence/);
    expect(refusal(kind, yaml.replace(": ", ":\xa0"))).toMatch(/file:1: .*no-break/);
    expect(refusal(kind, "# nothing\n")).toContain("file:1: the file is empty");
    expect(refusal(kind, "[".repeat(5000) + "]".repeat(5000))).toMatch(/^BAD_FILE/);
    expect(() => readers[kind]("/dev/zero")).toThrow("over the limit of 8 MiB");
  });

  test("that is damaged anyhow is read or refused, and never crashes", () => {
    const box = sandbox();
    const splice = fc.tuple(
      fc.constantFrom(yaml, json),
      fc.nat(400),
      fc.nat(12),
      fc.constantFrom(..."\0\n\t\"'*&!:-[]{},#|?", "", "<<: ", "__proto__"),
    );
    const survives = ([text, at, length, insert]) => {
      try {
        return meaning(kind, text.slice(0, at) + insert + text.slice(at + length), box) !== undefined;
      } catch (error) {
        return error instanceof HitctlError && /file:\d+: /.test(error.message);
      }
    };
    fc.assert(fc.property(splice, survives), { seed: 8, numRuns: 100 });
  });
});

test.each([
  ["budget", "max:\n  *: 5\n", "file:2: not valid YAML or JSON", "put quotes round"],
  ["budget", "max: {}\nprobes: *write\n", "file:2: YAML reads *write", "put quotes round"],
  ["budget", "max:\n  syscall:read:5\n", "file:1: max takes fields", "a space after the colon"],
  ["budget", "max:\n  syscall:read:\n", "file:2: syscall:read has no value", ""],
  ["budget", "\nprobes: fsync\n", "file:2: 'fsync' does not start with a probe kind", "syscall:fsync"],
  ["budget", "tolerance: 0.05\n", "file:1: tolerance takes a tolerance", "5%"],
  ["budget", Buffer.from("max:\n  caf\xe9: 1\n", "latin1"), "file:2: the text is not UTF-8", ""],
  ["budget", textOf("baseline"), "file:1: this is a baseline", "--baseline"],
  ["baseline", textOf("budget"), "file:2: this is a budget", "--save-baseline"],
  ["baseline", '{"schema":1,"rows":[]}', "file:1: this is a report", "--save-baseline"],
  ["baseline", textOf("baseline").replace(":20,", ":22,"), "file:10: value 22 is not between", ""],
  [
    "baseline",
    textOf("baseline").replace('t":"syscall:getuid', 't":"syscall:getppid'),
    "file:10: this key is given twice",
    "",
  ],
  ["baseline", "probes: syscall:read\nby: constructor\nrows: [{key: {}, value: 1}]", "file:3: key lacks", "add it"],
  ["apply", "counters:\n  ../x:\n", "file:2: '../x' cannot be a name", ""],
  ["apply", "counters:\n  x:\n    by: comm\n    size: 4\n", "file:4: size cannot go with by", ""],
  ["apply", "counters:\n  x:\n    rules:\n      - probe: syscall:read\n", "file:4: unknown field 'probe'", "probes"],
  ["apply", "counters:\n  x:\n    filter: fd == 1\n", "file:2: x lacks the field 'probes'", ""],
])("a mistake in a %s file: %#", (kind, content, message, hint) => {
  expect(refusal(kind, content)).toContain(`BAD_FILE ${message}`);
  expect(refusal(kind, content)).toContain(hint);
});

test("a glob with /* in a YAML flow map starts no comment", () => {
  const globs = (text) => meaning("budget", text).limits.map(({ glob }) => glob);
  expect(globs("{max: {'/lib64/*': 5, '*/key': 0, 'a, /*': 1}}")).toEqual(["/lib64/*", "*/key", "a, /*"]);
  expect(globs("{max: {/lib64/*: 5, # or /*\n /a/*/b: 0}}")).toEqual(["/lib64/*", "/a/*/b"]);
  expect(globs('{"max":/* x */{"a":5// it\'s\n,"b":6/* y */}}')).toEqual(["a", "b"]);
});

test("anchors and merge keys work, and cannot blow a file up", () => {
  const shared = "counters:\n  a: &a {by: comm, max_keys: 5}\n  b:\n    <<: *a\n    max_keys: 6\n";
  expect(meaning("apply", shared).counters[1].spec.shape).toEqual({ kind: "keyed", by: ["comm"], maxKeys: 6 });
  const levels = Array.from({ length: 30 }, (_, i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}]`);
  expect(refusal("apply", `a0: &a0 x\n${levels.join("\n")}`)).toContain("its aliases stand for more than");
});

test("a baseline gives back every key and digit that it was given", () => {
  const values = [
    ...hostileNames,
    null,
    "",
    " x ",
    "~",
    "007",
    "// a",
    "/* b",
    "# c",
    "😀\u0085\ufffd",
    -(2n ** 63n),
    2n ** 64n - 1n,
  ];
  const rows = values.map((k) => ({ key: { k }, value: 2n ** 63n - 1n, min: -1n, max: 2n ** 63n - 1n }));
  const box = sandbox();
  write(box, "b.json", baselineText({ counting: { probes: ["syscall:*"], by: ["k"] }, exact: true, runs: 2, rows }));
  expect(new Set(readBaseline(box.path("b.json")).rows)).toEqual(new Set(rows));
});
