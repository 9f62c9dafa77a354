import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Machine } from "../../src/abi/elf.ts";
import { parseUsdtArguments } from "../../src/symbols/usdt-arguments.ts";
import { compiled, failureOf, functionsProgram, resolve, tool } from "./support.js";

const register = (name) => ({ kind: "register", register: name });
const constant = (value) => ({ kind: "constant", value });
const memory = (base, offset, index, scale) => ({
  kind: "memory",
  base,
  offset,
  ...(index && { index: { register: index, scale } }),
});
const unreadable = { kind: "unreadable" };

const parse = (text, machine = Machine.X86_64) =>
  parseUsdtArguments(text, machine, (symbol) => (symbol === "table" ? 1000n : undefined));

test.each([
  ["%rdi", register("rdi")],
  ["%eax", register("rax")],
  ["%bx", register("rbx")],
  ["%cl", register("rcx")],
  ["%sil", register("rsi")],
  ["%r13d", register("r13")],
  ["$-5", constant(-5n)],
  ["$0x10", constant(16n)],
  ["(%rax)", memory("rax", 0n)],
  ["-20(%rbp)", memory("rbp", -20n)],
  ["8(%rsp,%rdx,4)", memory("rsp", 8n, "rdx", 4)],
  ["(%rdi, %r8)", memory("rdi", 0n, "r8", 1)],
  ["table(%rip)", memory("rip", 1000n)],
  ["8+table(%rip)", memory("rip", 1008n)],
  ["table-4(%rip)", memory("rip", 996n)],
  ...["%ah", "%xmm0", "other(%rip)", "%fs:8(%rax)", "table(,%rax,4)", "(%rax,%xmm1)", "$table", "4294967296(%rax)"].map(
    (text) => [text, unreadable],
  ),
])("the x86 operand %s", (operand, location) => {
  expect(parse(`-4@${operand}`)).toEqual([{ size: 4, signed: true, location }]);
});

test.each([
  ["x0", register("x0")],
  ["w30", register("x30")],
  ["sp", register("sp")],
  ["xzr", constant(0n)],
  ["-7", constant(-7n)],
  ["[x1]", memory("x1", 0n)],
  ["[sp, 76]", memory("sp", 76n)],
  ["[x29, #-8]", memory("x29", -8n)],
  ["[x0, x2, lsl 3]", memory("x0", 0n, "x2", 8)],
  ...["x31", "v0", "[x0, w1, sxtw 2]", "[x0, #:lo12:table]"].map((text) => [text, unreadable]),
])("the arm64 operand %s", (operand, location) => {
  expect(parse(`8@${operand}`, Machine.AARCH64)).toEqual([{ size: 8, signed: false, location }]);
});

test("an argument that cannot be read keeps its place", () => {
  expect(parse("8f@%xmm0 16@%rax 1@%dl").map(({ location }) => location)).toEqual([
    unreadable,
    unreadable,
    register("rdx"),
  ]);
  expect(parse("")).toEqual([]);
});

test.skipIf(process.arch !== "x64").each(["-pie", "-no-pie"])(
  "markers are found in a program built with %s",
  (flag) => {
    const program = compiled("markers.c", "-O2", flag);
    const { sites } = resolve(`usdt:${program}:shop:*`);
    const [sale] = sites.filter(({ shortName }) => shortName === "sale");
    const stock = sites.filter(({ name }) => name === `usdt:${program}:shop:stock`);
    const NOP = 0x90;
    expect(sites.map(({ offset }) => readFileSync(program)[offset])).toEqual([NOP, NOP, NOP]);

    const probesOffset = parseInt(/\.probes +PROGBITS +\w+ (\w+)/.exec(tool("readelf", "-SW", program))[1], 16);
    expect([sale, stock[0]].map(({ semaphoreOffset }) => semaphoreOffset - probesOffset).sort()).toEqual([0, 2]);
    expect(sale.provider).toBe("shop");
    expect(sale.arguments).toEqual([
      { size: 8, signed: true, location: register("rdi") },
      { size: 1, signed: false, location: register("rsi") },
    ]);

    const addressOf = (pattern, ...command) => BigInt(`0x${pattern.exec(tool(...command, program))[1]}`);
    const distance =
      addressOf(/(\w+) D stock$/m, "nm") + 8n - addressOf(/Name: stock\s+Location: 0x(\w+)/, "readelf", "-n");
    expect(stock.map((site) => site.arguments[0].location)).toEqual([memory("rip", distance), constant(-3n)]);
  },
);

test("a missing marker suggests one with its provider", () => {
  const program = compiled("markers.c", "-O2", "-pie");
  expect(failureOf(() => resolve(`usdt:${program}:shp:sale`))).toMatchObject({
    code: "NO_SUCH_PROBE",
    hint: expect.stringContaining(`did you mean usdt:${program}:shop:sale?`),
  });
  expect(failureOf(() => resolve(`usdt:${functionsProgram()}:*`)).message).toContain("has no USDT markers");
});
