import fc from "fast-check";
import { expect } from "vitest";
import { startCounting } from "../../src/backends/bpf/measurement.ts";
import { withCleanup } from "../../src/common/cleanup.ts";
import { queryOf } from "../../src/counting/counter.ts";
import { checkInteger } from "../../src/query/expression/check.ts";
import { evaluateInteger } from "../../src/query/expression/evaluate.ts";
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
const text = (alphabet) =>
  fc
    .tuple(fc.constantFrom(0, 0, 0, 7, 252, 255), fc.string({ unit: fc.constantFrom(...alphabet), maxLength: 5 }))
    .map(([run, tail]) => "a".repeat(run) + tail);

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
    fc.tuple(fc.constantFrom("!", "log2"), tie("expression")).map(([operator, operand]) => `${operator}(${operand})`),
  ),
}));

const path = fc.option(text("ab"), { freq: 6 });
const calls = fc.sample(fc.tuple(path, path, ...Array(3).fill(fc.constantFrom(...edges))), { seed: 1, numRuns: 80 });

function evaluate(source, args) {
  const bytes = (value) => (value === null ? null : Buffer.from(value));
  return evaluateInteger(checkInteger(parseExpression(source), event), {
    integerField: ({ source, type }) =>
      source === "nr" ? 191n : (type.signed ? BigInt.asIntN : BigInt.asUintN)(64, args[source]),
    stringField: ({ source }) => bytes(args[source]),
    comm: () => bytes("aab"),
  });
}

kernelTest("compiled expressions agree with the plain evaluator, as filters and as keys", async (box) => {
  const { context } = inProcess(box);
  const puppet = await startPuppet(box);
  await puppet.tell(`name ${string("aab")}`);
  const word = (value) => (typeof value === "string" ? string(value) : (value ?? 8));
  const orders = calls.map((args, id) => call(1, "getxattr", ...args.map(word), id));
  const scope = { pid: puppet.pid };

  const agrees = (filter, key) =>
    withCleanup(async (cleanup) => {
      const shape = { kind: "keyed", by: ["arg5", key], maxKeys: calls.length };
      const query = queryOf({ probes: [PROBE], directory: "/", filter, scope }, shape);
      const { read } = await startCounting({ shape, query }, scope, context, cleanup);
      await puppet.tell(...orders);
      const { rows, unreadable } = read({ perCpu: false, zeros: false });
      const verdicts = calls.map((args) => evaluate(filter, args));
      const expected = calls.flatMap((args, id) => (verdicts[id] ? [[id, evaluate(key, args)]] : []));
      const seen = rows.map((row) => [Number(row.key.arg5), row.key[key] === null ? null : BigInt(row.key[key])]);
      expect(seen.sort(([a], [b]) => a - b)).toEqual(expected);
      expect(Number(unreadable)).toBe(verdicts.filter((verdict) => verdict === null).length);
    });

  const numRuns = Number(process.env.HITCTL_TEST_RUNS ?? (isGuest ? 25 : 80));
  const accepted = expression.filter((source) => hasNoSlip(source, event));
  await fc.assert(fc.asyncProperty(accepted, accepted, agrees), { seed: 20261225, numRuns });
});
