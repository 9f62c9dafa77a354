/** Stripped Go programs, against the symbols that the same programs had before. */
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { symbolsWithDebug } from "../../src/symbols/debug-file.ts";
import { ElfFile, withElf } from "../../src/symbols/elf.ts";
import { cliTest, kernelTest } from "../support/index.js";
import { outcomesOfDamage } from "./damage.js";
import { source, tool } from "./support.js";

const needs = { programs: ["go", "ld.lld"] };
const directory = mkdtempSync(join(tmpdir(), "hitctl-go-"));
afterAll(() => rmSync(directory, { recursive: true }));

const external = (linker) => `-ldflags=-linkmode=external -extldflags=-fuse-ld=${linker}`;
const builds = {
  plain: [],
  pie: ["-buildmode=pie"],
  cgo: [external("bfd"), source("go/with-c.go")],
  "cgo-pie-lld": ["-buildmode=pie", external("lld"), source("go/with-c.go")],
};

const built = new Set();

/** The path of the stripped program. With `.full` it has its symbols. */
function program(name) {
  const path = join(directory, name);
  if (built.has(name)) return path;
  const env = { ...process.env, CGO_ENABLED: name.startsWith("cgo") ? "1" : "0" };
  execFileSync("go", ["build", "-o", `${path}.full`, ...builds[name], source("go/main.go")], { env, stdio: "pipe" });
  tool("strip", "-o", path, `${path}.full`);
  built.add(name);
  return path;
}

const functionsOf = (elf) => symbolsWithDebug(elf).symbols.filter(({ type, defined }) => type === 2 && defined);

/** The functions of two packages that every program has, but for generic ones, whose names differ between the tables. */
const described = (symbols) =>
  symbols
    .filter(({ name }) => /^(main|runtime)\.(?!e?text$)[^[]*$/.test(name))
    .map(({ name, address, size }) => `${address} ${size} ${name.replace(/\.(abi0|wrapper)$/, "")}`)
    .sort();

for (const name of Object.keys(builds)) {
  cliTest(`a stripped ${name} program has the names, addresses and sizes of its symbols`, needs, () => {
    const found = withElf(program(name), functionsOf);
    expect(found.length).toBeGreaterThan(900);
    expect(described(found)).toEqual(described(withElf(`${program(name)}.full`, functionsOf)));
    expect(withElf(program(name), symbolsWithDebug).stripped).toBe(name.startsWith("cgo"));
  });
}

/** The functions again, in the layout of Go 1.2 or 1.16, with whole addresses and no lists of stack depths. */
function olderTable(magic, functions) {
  const words = (...values) => Buffer.from(BigUint64Array.from(values, BigInt).buffer);
  const [count, recordSize, headerSize] = [functions.length, 48, magic === 0xfffffffb ? 16 : 64];
  // Go 1.16 counts offsets from the start of the pairs, and here its names lie there too.
  const origin = magic === 0xfffffffb ? 0 : headerSize;
  const records = headerSize + 16 * count + 8 - origin;
  const nameAt = (index) => records + recordSize * count + 32 * index;
  return Buffer.concat([
    words(0x0801n * 2n ** 48n + BigInt(magic), count, 0, origin, 0, 0, 0, origin).subarray(0, headerSize),
    ...functions.map(({ address }, index) => words(address, records + recordSize * index)),
    words(functions.at(-1).address + BigInt(functions.at(-1).size)),
    ...functions.map(({ address }, index) => words(address, nameAt(index), 0, 0, 0, 0)),
    ...functions.map(({ name }) => Buffer.from(name.padEnd(32, "\0"))),
  ]);
}

function edited(edit) {
  const file = readFileSync(program("plain"));
  const { offset, size } = ElfFile.fromBuffer("plain", file).section(".gopclntab");
  edit(file.subarray(offset, offset + size));
  return ElfFile.fromBuffer("edited", file);
}

cliTest("the layouts of other releases are read, and an unknown one gives no names", needs, () => {
  const all = withElf(program("plain"), functionsOf);
  const own = all.filter(({ name }) => name.startsWith("main."));
  const places = (symbols) => symbols.map(({ name, address }) => [name, address]);
  expect(own).toHaveLength(3);
  for (const magic of [0xfffffffb, 0xfffffffa]) {
    expect(places(functionsOf(edited((table) => olderTable(magic, own).copy(table))))).toEqual(places(own));
  }
  // Go 1.26 has the magic number of 1.20, and leaves out where the code starts.
  expect(functionsOf(edited((table) => table.fill(0, 24, 32).writeUInt32LE(0xfffffff1)))).toEqual(all);
  expect(symbolsWithDebug(edited((table) => table.writeUInt32LE(0xfffffff2)))).toEqual({ symbols: [], stripped: true });
});

kernelTest("calls in a stripped program are counted, and once where they pass a wrapper", needs, async (box) => {
  for (const app of [program("plain"), program("cgo-pie-lld")]) {
    const probes = ["main.*", "runtime.schedinit"].flatMap((name) => ["-e", `uprobe:${app}:${name}`]);
    const { rows } = await box.json(["run", ...probes, "--", app]);
    expect(Object.fromEntries(rows.map(({ key, value }) => [key.event.split(":").at(-1), value]))).toMatchObject({
      "main.main": 1,
      "main.work": 100,
      "main.(*conn).send": 200,
      "runtime.schedinit": 1,
    });
  }
});

kernelTest("a profile of a stripped program has its names", needs, async (box) => {
  await box.ok(["tprof", "monitor", "-o", "profile", "--", program("pie")]);
  const { rows } = await box.json(["tprof", "analyze", "-sCLP", "profile"]);
  expect(rows.map((row) => row.function)).toContain("main.work");
});

cliTest("a damaged table gives functions or BAD_BINARY", needs, () => {
  for (const name of ["plain", "cgo-pie-lld"]) {
    const sections = /gopclntab|^\.data\.rel\.ro$|^\.noptrdata|^\.rela\.dyn/;
    const outcomes = outcomesOfDamage(program(name), sections, 40, (elf) => Array.isArray(functionsOf(elf)));
    expect(outcomes).toEqual(name === "plain" ? ["BAD_BINARY", true] : expect.arrayContaining([true]));
    expect(["BAD_BINARY", true]).toEqual(expect.arrayContaining(outcomes));
  }
});
