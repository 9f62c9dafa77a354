import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect } from "vitest";
import { startCounting } from "../../src/backends/bpf/measurement.ts";
import { withCleanup } from "../../src/common/cleanup.ts";
import { queryOf } from "../../src/counting/counter.ts";
import { checkValue } from "../../src/query/expression/check.ts";
import { evaluateValue } from "../../src/query/expression/evaluate.ts";
import { parseExpression } from "../../src/query/expression/parse.ts";
import { parseProbe } from "../../src/query/probe.ts";
import { syscallEvents } from "../../src/query/syscall-events.ts";
import { hasNoSlip } from "../support/expressions.js";
import { isGuest, kernelTest } from "../support/index.js";
import { call, inProcess, startPuppet, string } from "./puppet.js";

// getxattr(pathname, name, value, size) has two strings, an address and an unsigned word, and changes nothing.
const PROBE = "syscall:getxattr";
const [event] = syscallEvents(parseProbe(PROBE));
const edges = [0n, 1n, 2n, 3n, 64n, -1n, -2n, (1n << 31n) - 1n, 1n << 32n, (1n << 63n) - 1n, -(1n << 63n)];

const literal = fc.constantFrom(...edges, 1n << 63n, (1n << 64n) - 1n).map(String);
const operators = ["+", "-", "*", "/", "%", "|", "<<", ">>"];
const text = (alphabet) =>
  fc
    .tuple(fc.constantFrom(0, 0, 0, 7, 252, 255), fc.string({ unit: fc.constantFrom(...alphabet), maxLength: 5 }))
    .map(([run, tail]) => "a".repeat(run) + tail);

const namedGlobs = [
  ["signal", "SIG*"],
  ["signal", "SIGINT"],
  ["signal", "6?"],
  ["errno", "*E*N*"],
  ["syscall", "*e*"],
  ["user", "root"],
  ["open_flags", "*O_CREAT*"],
  ["open_flags", "O_?????Y"],
];

const { expression } = fc.letrec((tie) => ({
  expression: fc.oneof(
    { maxDepth: 4, depthSize: "max", withCrossShrink: true },
    fc.oneof(literal, fc.constantFrom("size", "arg4", "value", "syscall_nr")),
    fc
      .tuple(fc.constantFrom("pathname", "name", "comm", "str(arg0)"), fc.constantFrom("==", "!="), text("aab**?"))
      .map(([field, operator, glob]) => `(${field} ${operator} "${field === "comm" ? glob.slice(0, 15) : glob}")`),
    {
      weight: 4,
      arbitrary: fc
        .tuple(
          tie("expression"),
          fc.constantFrom("==", "!=", "<", "<=", ">", ">=", "&", "&&", "&&", "||", "||"),
          tie("expression"),
        )
        .map((parts) => `(${parts.join(" ")})`),
    },
    {
      weight: 3,
      arbitrary: fc
        .tuple(tie("expression"), fc.constantFrom(...operators), tie("expression"))
        .map((parts) => `(${parts.join(" ")})`),
    },
    fc
      .tuple(fc.constantFrom("!", "log2", "-"), tie("expression"))
      .map(([operator, operand]) => `${operator}(${operand})`),
    fc.constantFrom("read_u8(pathname)", "read_i8(name)"),
    fc
      .tuple(tie("expression"), fc.constantFrom(...namedGlobs))
      .map(([number, [kind, glob]]) => `(name(${number}, ${kind}) == "${glob}")`),
  ),
}));

const path = fc.option(text("ab"), { freq: 6 });
const calls = fc.sample(fc.tuple(path, path, ...Array(3).fill(fc.constantFrom(...edges))), { seed: 1, numRuns: 80 });

function evaluate(source, args) {
  const bytes = (value) => (value === null ? null : Buffer.from(value));
  // The strings' true addresses are not known here. An argument's position stands for its address.
  const wordAt = (position, { signed }) =>
    position < 2 ? BigInt(position) : (signed ? BigInt.asIntN : BigInt.asUintN)(64, args[position]);
  return evaluateValue(checkValue(parseExpression(source), event), {
    integerField: ({ source, type }) => (source === "nr" ? 191n : wordAt(source, type)),
    stringField: ({ source }) => bytes(args[source]),
    comm: () => bytes("aab"),
    integerAt: (_, position) => (args[position] === null ? null : BigInt(bytes(args[position])[0] ?? 0)),
  });
}

/** Gives a check that a filter and keys have the evaluator's values for each of `calls`. */
async function comparer(box, calls) {
  const { context } = inProcess(box);
  const puppet = await startPuppet(box);
  await puppet.tell(`name ${string("aab")}`);
  const word = (value) => (typeof value === "string" ? string(value) : (value ?? 8));
  const orders = calls.map((args, id) => call(1, "getxattr", ...args.map(word), id));
  const scope = { pid: puppet.pid };

  return (filter, ...keys) =>
    withCleanup(async (cleanup) => {
      const shape = { kind: "keyed", by: ["arg5", ...keys], maxKeys: calls.length };
      const query = queryOf({ probes: [PROBE], directory: "/", filter, scope }, shape);
      const { read } = await startCounting({ shape, query }, scope, context, cleanup);
      await puppet.tell(...orders);
      const { rows, unreadable } = read({ perCpu: false, zeros: false });
      const verdicts = calls.map((args) => evaluate(filter, args));
      const keyOf = (args, id) => ({
        arg5: BigInt(id),
        ...Object.fromEntries(keys.map((key) => [key, evaluate(key, args)])),
      });
      const passes = (verdict) => verdict !== null && BigInt(verdict) !== 0n;
      const expected = calls.map(keyOf).filter((_, id) => passes(verdicts[id]));
      expect(rows.map(({ key }) => key).sort((a, b) => Number(a.arg5 - b.arg5))).toEqual(expected);
      expect(Number(unreadable)).toBe(verdicts.filter((verdict) => verdict === null).length);
    });
}

kernelTest("compiled expressions agree with the plain evaluator, as filters and as keys", async (box) => {
  const agrees = await comparer(box, calls);
  const numRuns = Number(process.env.HITCTL_TEST_RUNS ?? (isGuest ? 25 : 80));
  const accepted = expression.filter((source) => hasNoSlip(source, event));
  await fc.assert(fc.asyncProperty(accepted, accepted, agrees), { seed: 20261225, numRuns });
});

kernelTest("each operator agrees on the edges of every mix of signed, unsigned and narrow operands", async (box) => {
  const words = [...edges, 63n, -3n, 1n << 62n, -(1n << 32n), (1n << 32n) - 1n];
  // `size` is unsigned, `arg4` signed and `value` an address.
  const agrees = await comparer(
    box,
    words.flatMap((left) => words.map((right) => [null, null, right, left, right])),
  );
  const [signed, unsigned] = ["((size >> 1) - (size >> 63 << 62) - (size >> 63 << 62))", "(arg4 & 0xffffffffffffffff)"];
  const pairs = [
    ["size", "arg4"],
    ["arg4", "size"],
    ["size", unsigned],
    [signed, "arg4"],
    ["arg4", signed],
    ["value", signed],
    ["(size & 0xffffffff)", "(arg4 % 128)"],
  ];
  for (const [left, right] of pairs) {
    for (const some of [operators.slice(0, 4), operators.slice(4)])
      await agrees("1", ...some.map((operator) => `${left} ${operator} ${right}`));
  }
});

kernelTest("names agree, as keys and in filters", async (box) => {
  const symbol = BigInt(`0x${/^(\w+) T vfs_write$/m.exec(readFileSync("/proc/kallsyms", "latin1"))[1]}`);
  const words = [...edges, 15n, 31n, 32n, 0o1101n, 0o4010002n, 65534n, symbol - 1n, symbol, symbol + 9n, 254n << 20n];
  const agrees = await comparer(
    box,
    words.map((word) => [null, null, 0n, word, BigInt.asIntN(64, word)]),
  );
  for (const number of ["size", "arg4"]) {
    const names = (...kinds) => kinds.map((kind) => `name(${number}, ${kind})`);
    await agrees(`name(${number}, symbol) != "vfs_*"`, ...names("signal", "errno", "syscall", "open_flags"));
    await agrees(`name(${number}, errno) != "*EN*"`, ...names("user", "group", "device", "symbol"));
  }
  expect(evaluate("name(arg4, symbol)", [null, null, 0n, 0n, symbol + 9n])).toBe("vfs_write");
});
