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

const symbols = new Map(Object.entries({ table: 6000n, _GLOBAL_OFFSET_TABLE_: 5900n }));
const parse = (text, machine = Machine.X86_64, isFixed = false) =>
  parseUsdtArguments(text, { machine, address: 5000n, isFixed, addressOf: (symbol) => symbols.get(symbol) });

test.each([
  ["%rdi", register("rdi")],
  ["%eax", register("rax")],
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
  ["table(,%rdi,4)", memory("rip", 1000n, "rdi", 4)],
  ["table+4(%rax)", memory("rip", 1004n, "rax", 1)],
  ["table+8", memory("rip", 1008n)],
  ["table + 8", memory("rip", 1008n)],
  ["16(,%rdi,8)", memory("rdi", 16n, "rdi", 7)],
  ...[
    ...["%ax", "%xmm0", "other(%rip)", "%fs:8(%rax)", "%fs:table@tpoff", "(%rax,%xmm1)", "4294967296(%rax)", "(%eax)"],
    ...["$table", "table(%rax,%rdi,4)", "-table(%rip)", "table+table", "table@GOTPCREL(%rip)", "8(%rip)", "010(%rax)"],
    ...["5", "$", "table()", "table*2", "DWORD PTR table[rip]", "OFFSET FLAT:table"],
  ].map((text) => [text, unreadable]),
])("the x86 operand %s", (operand, location) => {
  expect(parse(`-4@${operand}`)).toEqual([{ size: 4, signed: true, location }]);
});

test.each([
  ["2@%bx", 2, false, register("rbx")],
  ["-1@%cl", 1, true, register("rcx")],
  ["1@%sil", 1, false, register("rsi")],
  ["1@%ah", 1, false, { ...register("rax"), secondByte: true }],
  ["%rdi", 8, true, register("rdi")],
  ["%r9d", 4, true, register("r9")],
  ["-8(%rbp)", 8, true, memory("rbp", -8n)],
  ["8@$table+4", 8, false, constant(6004n)],
  ["-2@table(%rax,%rax)", 2, true, memory("rax", 6000n, "rax", 1)],
])("%s in a program with fixed addresses", (text, size, signed, location) => {
  expect(parse(text, Machine.X86_64, true)).toEqual([{ size, signed, location }]);
});

test.each([
  ["4@table@GOTOFF(%ebx,%eax,4)", 4, memory("rbx", 100n, "rax", 4)],
  ["4(%esp)", 4, memory("rsp", 4n)],
  ["-8@%eax", 8, unreadable],
])("the i386 argument %s", (text, size, location) => {
  expect(parse(text, Machine.I386)).toMatchObject([{ size, location }]);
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
  ["[x4, #:lo12:table]", memory("x4", 6000n % 4096n)],
  ["[x4, #:lo12:table+8]", memory("x4", 6008n % 4096n)],
  ...["x31", "v0", "[x0, w1, sxtw 2]", "[x0, #:lo12:unknown]"].map((text) => [text, unreadable]),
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
