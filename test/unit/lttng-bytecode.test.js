import fc from "fast-check";
import { expect, test } from "vitest";
import { assembleCapture, Opcode, withHeader } from "../../src/abi/lttng/bytecode.ts";
import { addressType, integerType, stringType } from "../../src/query/event.ts";
import { checkInteger, checkValue } from "../../src/query/expression/check.ts";
import { evaluateInteger } from "../../src/query/expression/evaluate.ts";
import { parseExpression } from "../../src/query/expression/parse.ts";
import { decodeCaptures, planCaptures } from "../../src/backends/lttng/bytecode/captures.ts";
import { compileFilter } from "../../src/backends/lttng/bytecode/filter.ts";
import { hasNoSlip } from "../support/expressions.js";

const integers = {
  intfield: integerType(32, true),
  small: integerType(16, true),
  fd: integerType(32, false),
  size: integerType(64, false),
  ret: integerType(64, true),
};
const fields = Object.entries({ ...integers, buf: addressType, name: stringType, path: stringType }).map(
  ([name, type]) => ({ name, type }),
);
const event = { name: "demo", fields, args: [], ret: fields.find(({ name }) => name === "ret") };
const quirks = { small: { lowBitsOnly: true }, fd: { lowBitsOnly: true }, path: { mayFault: true } };
const resolver = {
  field: ({ name }) => ({ root: "payload", name, ...quirks[name] }),
  context: (name) => ({ root: "context", name, bias: name === "prio" ? 100n : undefined }),
};

const termOf = (text) => checkInteger(parseExpression(text), event);
const compile = (text) => compileFilter([termOf(text)], resolver);
const hex = (text) => Buffer.from(text.replaceAll(" ", ""), "hex");

test("programs have the bytes that a real tracer was seen to run", () => {
  const table = Buffer.concat([hex("0100"), Buffer.from("intfield\0")]);
  expect(withHeader(compile("intfield < 3").accept)).toEqual(
    Buffer.concat([hex("1b000000 10000000 0000000000000000 51 52 0200 56 41 0300000000000000 0f 01"), table]),
  );
  expect(withHeader(assembleCapture({ root: "payload", name: "intfield" }), 2)).toEqual(
    Buffer.concat([hex("10000000 05000000 0200000000000000 51 52 0200 01"), table]),
  );
});

const cString = (data, at) => data.toString("latin1", at, data.indexOf(0, at));
const unsigned = (value) => BigInt.asUintN(64, value);
const operators = {
  [Opcode.BIT_LSHIFT]: (a, b) => unsigned(a) << b,
  [Opcode.BIT_RSHIFT]: (a, b) => unsigned(a) >> b,
  [Opcode.BIT_AND]: (a, b) => a & b,
  [Opcode.BIT_OR]: (a, b) => a | b,
  [Opcode.BIT_XOR]: (a, b) => a ^ b,
  [Opcode.EQ]: (a, b) => (b instanceof RegExp ? b.test(a) : a === b),
  [Opcode.NE]: (a, b) => (b instanceof RegExp ? !b.test(a) : a !== b),
  [Opcode.GT]: (a, b) => a > b,
  [Opcode.LT]: (a, b) => a < b,
  [Opcode.GE]: (a, b) => a >= b,
};

/** The meaning of the opcodes: signed 64-bit integers on a stack of 8. The guest's tests run the real interpreter. */
function passes(selector, values) {
  if (typeof selector === "boolean") return selector;
  const { data, relocOffset } = selector;
  const stack = [];
  for (let at = 0; ;) {
    expect(stack.length).toBeLessThanOrEqual(8);
    const opcode = data[at++];
    if (opcode === Opcode.RETURN) return stack.pop() !== 0n;
    if (opcode in operators) {
      const [left, right] = stack.splice(-2);
      stack.push(BigInt.asIntN(64, BigInt(operators[opcode](left, right))));
    } else if (opcode === Opcode.GET_SYMBOL) {
      stack.push(values[cString(data, relocOffset + data.readUInt16LE(at))]);
      at += 2;
    } else if (opcode === Opcode.LOAD_S64) {
      stack.push(data.readBigInt64LE(at));
      at += 8;
    } else if (opcode === Opcode.LOAD_STRING || opcode === Opcode.LOAD_STAR_GLOB_STRING) {
      const text = cString(data, at);
      stack.push(new RegExp(`^${text.replace(/\\.|\*/g, (piece) => (piece === "*" ? ".*" : piece))}$`));
      at += text.length + 1;
    } else if (opcode === Opcode.UNARY_NOT) {
      stack.push(BigInt(stack.pop() === 0n));
    } else if (opcode === Opcode.AND || opcode === Opcode.OR) {
      const decided = (stack.pop() !== 0n) === (opcode === Opcode.OR);
      if (decided) stack.push(BigInt(opcode === Opcode.OR));
      at = decided ? data.readUInt16LE(at) : at + 2;
    }
  }
}

const edges = [0n, 1n, 2n, 63n, 64n, 120n, 4095n, 4096n, 1n << 15n, 1n << 31n, 1n << 32n, 1n << 63n];
const edge = fc.constantFrom(...edges.flatMap((value) => [value, -value, unsigned(value - 1n)]));
const leaf = fc.oneof(fc.constantFrom(...Object.keys(integers)), edge.map(String));
const comparison = fc.constantFrom("==", "!=", "<", "<=", ">", ">=");
const binary = (...parts) => fc.tuple(...parts).map((words) => `(${words.join(" ")})`);
const narrow = fc.constantFrom("intfield", "small", "fd");
const number = fc.oneof(
  leaf,
  binary(leaf, fc.constant("&"), leaf),
  binary(narrow, fc.constant("|"), narrow),
  binary(narrow, fc.constantFrom("<< 3", "* 64")),
  binary(fc.constantFrom("fd", "size"), fc.constantFrom(">> 31", "/ 4096", "% 64")),
);
const derived = fc.oneof(
  fc.constantFrom("errno", "prio"),
  binary(narrow, fc.constantFrom("+ 1", "- 64", "* 3", "/ 63", ">> 2")),
  binary(fc.constantFrom("ret", "size"), fc.constantFrom("/ 1000", ">> 62")),
  number.map((text) => `log2(${text})`),
);
const glob = fc.constantFrom('""', '"a"', '"a*"', '"*b"', '"a*b"', '"a\\*"', '"\\\\*"', '"*"');
const { filter } = fc.letrec((tie) => ({
  filter: fc.oneof(
    { maxDepth: 3 },
    binary(number, comparison, number),
    number,
    binary(derived, comparison, edge),
    binary(edge, comparison, derived),
    binary(fc.constantFrom("name", "path"), fc.constantFrom("==", "!="), glob),
    fc
      .tuple(leaf, fc.constantFrom('signal) == "SIG*T"', 'errno) != "*EPERM"', 'open_flags) == "O_RD*O_CREAT*"'))
      .map(([value, rest]) => `(name(${value}, ${rest})`),
    tie("filter").map((text) => `!${text}`),
    binary(tie("filter"), fc.constantFrom("&&", "||"), tie("filter")),
  ),
}));
const text = fc.constantFrom("a", "ab", "a*", "\\b", "b");
const hits = fc.record({
  ...Object.fromEntries(Object.keys(integers).map((name) => [name, edge])),
  prio: fc.constantFrom(0n, 64n, 120n),
  name: fc.oneof(text, fc.constant("")),
  path: fc.option(text),
});

test("a compiled filter means what the evaluator says, unreadable strings included", () => {
  const agrees = (source, samples) => {
    const { accept, unreadable } = compile(source);
    for (const hit of samples) {
      const typed = (name) => BigInt[integers[name].signed ? "asIntN" : "asUintN"](integers[name].bits, hit[name]);
      const expected = evaluateInteger(termOf(source), {
        integerField: ({ name }) => typed(name),
        stringField: ({ name }) => (hit[name] === null ? null : Buffer.from(hit[name])),
        context: (name) => hit[name],
      });
      // Such a field keeps whatever lies above its own bits.
      const seen = Object.keys(integers).map((name) => [
        name,
        BigInt.asIntN(64, quirks[name] ? hit[name] : typed(name)),
      ]);
      const values = { ...hit, ...Object.fromEntries(seen), prio: hit.prio - 100n, path: hit.path ?? "" };
      expect([passes(accept, values), passes(unreadable, values)]).toEqual([Boolean(expected), expected === null]);
    }
  };
  const accepted = filter.filter((source) => hasNoSlip(source, event));
  fc.assert(fc.property(accepted, fc.array(hits, { minLength: 4, maxLength: 4 }), agrees), { seed: 4, numRuns: 600 });
});

test.each([
  ['name == "a?"', "no ? wildcard"],
  ['str(buf) == "a"', "string at an address"],
  ["log2(size) == fd", "with a constant only"],
  ["errno & 1", "with a constant only"],
  ["prio > intfield", "with a constant only"],
  ['(path == "a") == 1', "as a number"],
  [`${"size & (".repeat(8)}size${")".repeat(8)}`, "too deeply nested"],
])("%s is refused", (source, reason) => {
  expect(() => compile(source)).toThrow(
    expect.objectContaining({ code: "UNSUPPORTED", message: expect.stringContaining(reason) }),
  );
});

test("captures are decoded from every encoding that the tracers use", () => {
  const enumeration = "82 a474797065 a4656e756d a576616c7565 05";
  const payload = hex(`98 ff cfffffffffffffffff d38000000000000000 a361ff00 da000162 c0 ${enumeration} 9101`);
  const expected = [-1n, 2n ** 64n - 1n, -(2n ** 63n), hex("61ff"), Buffer.from("b"), null, 5n, null];
  expect(decodeCaptures(payload)).toEqual(expected);
});

test("each field is captured once, and expressions over it are worked out afterwards", () => {
  const sources = ["errno", "ret", "prio", "log2(fd)", "buf", "path", "name", "event"];
  const plan = planCaptures(
    sources.map((source) => checkValue(parseExpression(source), event)),
    resolver,
  );
  expect(plan.programs).toHaveLength(6);
  expect(plan.decode(hex("96 fe 14 ff 10 a100 a0"))).toEqual(["ENOENT", -2n, 120n, 31n, "0x10", null, "", "demo"]);
});

test("a filter with more loads than a tracer can link is refused", () => {
  const times = (count) => Array(count).fill('name(errno) == "ENO*"').join(" || ");
  expect(compile(times(2)).accept.data.length).toBeGreaterThan(0);
  expect(() => compile(times(20))).toThrow("too long");
});
