import { readFileSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { HitctlError } from "../../src/common/errors.ts";
import { demangle } from "../../src/symbols/demangle.ts";
import { ElfFile, withElf } from "../../src/symbols/elf.ts";
import { buildIdOf, dependenciesOf, relocationsOf, symbolTablesOf } from "../../src/symbols/elf-tables.ts";
import { parseKallsyms } from "../../src/symbols/kallsyms.ts";
import { FileFunctions } from "../../src/symbols/addresses/file-functions.ts";
import { sandbox } from "../support/index.js";
import { compiled, failureOf, functionsProgram, offsetsOf, resolve, tool, versionedLibrary } from "./support.js";

const builds = {
  64: () => functionsProgram(),
  32: () => compiled("other-unit.c", "-m32", "-shared", "-fPIC", "-nostdlib"),
};

test.each(process.arch === "x64" ? [64, 32] : [64])("a %i-bit file reads as readelf reads it", (bits) => {
  const path = builds[bits]();
  const rows = (flag, pattern) => [...tool("readelf", "-W", flag, path).matchAll(pattern)].map(([, ...cells]) => cells);
  withElf(path, (elf) => {
    expect(elf.bits).toBe(bits);
    expect(buildIdOf(elf)).toBe(rows("-n", /Build ID: (\w+)/g)[0][0]);
    expect(dependenciesOf(elf).needed).toEqual(rows("-d", /NEEDED.*\[(.*)\]/g).flat());
    expect(elf.sections.slice(1).map(({ name, offset }) => [name, offset])).toEqual(
      rows("-S", /\] (\.\S+) +\w+ +\w+ (\w+)/g).map(([name, offset]) => [name, parseInt(offset, 16)]),
    );
    expect(
      symbolTablesOf(elf)
        .flatMap((table) => [...table])
        .filter(({ type, defined }) => type === 2 && defined)
        .map(({ address, size, name }) => [address, size, name]),
    ).toEqual(
      rows("-s", /: (\w+) +(\d+) FUNC .* \d+ (\S+)$/gm).map(([address, size, name]) => [
        BigInt(`0x${address}`),
        Number(size),
        name,
      ]),
    );
    const relocations = elf.sections.flatMap((section) => [...relocationsOf(elf, section)]);
    expect(relocations.map(({ address, symbol }) => [address, symbol])).toEqual(
      rows("-r", /^([0-9a-f]{8,}) +(\w+) R_/gm).map(([address, info]) => [
        BigInt(`0x${address}`),
        parseInt(info.slice(0, bits === 64 ? -8 : -2), 16),
      ]),
    );
  });
});

test.skipIf(process.arch !== "x64")("a 32-bit function has its arguments on the stack", () => {
  const [site] = resolve(`uprobe:${builds[32]()}:other_unit`).sites;
  expect([site.offset]).toEqual(offsetsOf(builds[32](), "other_unit"));
  expect(site.arguments[1]).toEqual({ size: 4, signed: true, location: { kind: "memory", base: "rsp", offset: 8n } });
});

test("a file that is cut off anywhere is damaged", () => {
  const whole = readFileSync(functionsProgram());
  for (let length = 0; length < whole.length; length += 97) {
    expect(failureOf(() => ElfFile.fromBuffer("cut", whole.subarray(0, length))).code).toBe("BAD_BINARY");
  }
});

function nameEveryOffset(elf) {
  const functions = new FileFunctions(elf);
  for (let offset = 0; offset < 8192; offset += 4) functions.find(offset);
}

test("damage anywhere in the headers and tables gives a result or a clear error", () => {
  const path = sandbox().path("damaged");
  const outcomes = new Set();
  for (const original of [versionedLibrary(), compiled("markers.c", "-O2", "-pie"), compiled("names.cpp")]) {
    const whole = readFileSync(original);
    const { header, sections } = ElfFile.fromBuffer(original, whole);
    const tables = sections.filter(({ name, size }) => size > 0 && /sym|str|note|version|dynamic|rela|plt/.test(name));
    const areas = [
      { offset: 0, size: 800 },
      { offset: header.shoff, size: whole.length - header.shoff },
    ];
    const place = fc
      .oneof(fc.constantFrom(...areas), fc.constantFrom(...tables))
      .chain(({ offset, size }) => fc.integer({ min: offset, max: offset + size - 1 }));
    const edit = fc.tuple(place, fc.oneof(fc.nat(255), fc.constantFrom(0, 0x7f, 0xff)), fc.constantFrom(1, 1, 2, 4, 8));
    const survives = fc.property(fc.array(edit, { minLength: 1, maxLength: 6 }), (edits) => {
      const damaged = Buffer.from(whole);
      for (const [at, byte, length] of edits) damaged.fill(byte, at, Math.min(at + length, whole.length));
      writeFileSync(path, damaged);
      const probes = ["uprobe:%:*", "uretprobe:%:missing", "usdt:%:*"].map(
        (text) => () => resolve(text.replace("%", path)),
      );
      for (const use of [...probes, () => withElf(path, nameEveryOffset)]) {
        try {
          use();
          outcomes.add("result");
        } catch (error) {
          if (!(error instanceof HitctlError)) throw error;
          outcomes.add(error.code);
        }
      }
    });
    fc.assert(survives, { seed: 20, numRuns: Number(process.env.HITCTL_TEST_FUZZ_RUNS ?? 50) });
  }
  expect([...outcomes]).toEqual(expect.arrayContaining(["result", "BAD_BINARY", "NO_SUCH_PROBE"]));
});

test("C++ and Rust names are demangled, and all else is left alone", () => {
  const names = ["_ZN2db5queryEPKci", "_ZN4core3fmt5write17h0123456789abcdefE", "main", "_Z", "_Zzz"];
  expect(names.map(demangle)).toEqual(["db::query(char const*, int)", "core::fmt::write", "main", "_Z", "_Zzz"]);
});

test("a name that doubles at every step is left mangled", () => {
  const steps = Array.from({ length: 34 }, (_, i) => `S${i.toString(36).toUpperCase()}_`).map(
    (last) => `S_I${last}${last}E`,
  );
  const bomb = `_Z1f1AIiiE${steps.join("")}`;
  expect(demangle(`_Z1f1AIiiE${steps[0]}`)).toBe("f(A<int, int>, A<A<int, int>, A<int, int> >)");
  expect(demangle(bomb)).toBe(bomb);
  expect(demangle("_Z1fv")).toBe("f()");
});

test("kallsyms gives functions with their modules", () => {
  const text =
    "ffffffff81000000 T __pfx_read\nffffffff81000010 T read \r\nffffffff82000000 D jiffies\nffffffffc0001000 t poll\t[e1000]\n";
  expect(parseKallsyms(text)).toEqual([
    { name: "read", address: 0xffffffff81000010n },
    { name: "poll", address: 0xffffffffc0001000n },
  ]);
});
