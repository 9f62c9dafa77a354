/** The readers of `.eh_frame` and of DWARF's lines, beside other tools and under damage. */
import { execFileSync } from "node:child_process";
import { realpathSync } from "node:fs";
import { expect, test } from "vitest";
import { unwindRegisters } from "../../src/abi/unwind-registers.ts";
import { leavesOf } from "../../src/backends/bpf/stacks/table-nodes.ts";
import { SourceLines } from "../../src/symbols/dwarf/source-lines.ts";
import { withElf } from "../../src/symbols/elf.ts";
import { RuleFlag, RuleKind } from "../../src/symbols/unwind/rule.ts";
import { UnwindTable } from "../../src/symbols/unwind/table.ts";
import { cliTest } from "../support/index.js";
import { outcomesOfDamage } from "../symbols/damage.js";
import { source, tool } from "../symbols/support.js";
import { shell, source as ownSource, stacks } from "./support.js";

const onX86 = test.skipIf(process.arch !== "x64");

/** Every `step`th address of a file's code. */
function addressesIn(elf, step) {
  const { addr, size } = elf.section(".text");
  return Array.from({ length: Math.floor(size / step) }, (_, i) => Number(addr) + i * step);
}

onX86("the C library has the rules that readelf finds", () => {
  const path = realpathSync(/\/\S*libc\.so\S*/.exec(tool("ldd", stacks()))[0]);
  const { sp, fp, base } = unwindRegisters();
  const places = { rsp: sp, rbp: fp, rbx: base };
  withElf(path, (elf) => {
    const table = new UnwindTable(elf);
    const [found, wanted] = [[], []];
    const entries = tool("readelf", "-wNF", path).matchAll(/FDE .* pc=\w+\.\.(\w+)\n +LOC +(.*)\n((?:\w{16} .*\n)+)/g);
    for (const [, end, titles, rows] of entries) {
      for (const [address, ...cells] of rows
        .trim()
        .split("\n")
        .map((row) => row.split(/ +/))) {
        const row = Object.fromEntries(
          titles
            .trim()
            .split(/ +/)
            .map((title, i) => [title, cells[i]]),
        );
        const [, register, offset] = /^(r[sb]p|rbx)\+(\d+)$/.exec(row.CFA) ?? [];
        if (!register || row.ra !== "c-8" || address >= end) continue;
        const rule = table.ruleAt(elf.fileOffset(BigInt(`0x${address}`)));
        const saved = /^c(-\d+)$/.exec(row.rbp)?.[1];
        found.push(`${address} ${rule.cfaRegister} ${rule.cfaOffset} ${rule.returnAt} ${saved && rule.fpAt}`);
        wanted.push(`${address} ${places[register]} ${offset} -8 ${saved}`);
      }
    }
    expect(wanted.length).toBeGreaterThan(10_000);
    expect(found.join("\n")).toBe(wanted.join("\n"));
  });
});

cliTest("a PLT stub has its rule from each linker", { programs: ["ld.lld", "mold"] }, (_, context) => {
  if (process.arch !== "x64") context.skip("the stubs are x86-64's");
  for (const linker of ["bfd", "lld", "mold"]) {
    withElf(stacks(`-fuse-ld=${linker}`), (elf) => {
      const { offset, size } = elf.section(".plt.sec") ?? elf.section(".plt");
      const rule = new UnwindTable(elf).ruleAt(offset + size - 16);
      expect([linker, rule.kind, rule.cfaOffset, rule.flags & RuleFlag.GUESSED]).toEqual([linker, RuleKind.STEP, 8, 0]);
    });
  }
});

/** Rows come in order, and a lookup gives a rule. */
function readRules(elf) {
  const table = new UnwindTable(elf);
  let last = -1;
  table.forEachRow((offset) => {
    if (offset <= last) throw new Error("the rows are out of order");
    last = offset;
  });
  expect(leavesOf(table).length).toBeLessThan(2 ** 24);
  const rules = addressesIn(elf, 97).map((address) => table.ruleAt(elf.fileOffset(BigInt(address))).kind);
  return rules.includes(RuleKind.UNKNOWN) ? "some unknown" : "all known";
}

test("damaged unwind tables give rules, and never an error", () => {
  expect(outcomesOfDamage(stacks(), /^\.eh_frame/, 600, readRules)).toEqual(["all known", "some unknown"]);
});

cliTest("so does Go's", { programs: ["go"] }, async (box) => {
  await shell(box, `go build -o app ${ownSource("go/main.go")}`, { env: { CGO_ENABLED: "0" } });
  expect(outcomesOfDamage(box.path("app"), /^\.gopclntab$/, 30, readRules)).toContain("some unknown");
});

const builds = [
  "g++ -gdwarf-4",
  "g++ -gdwarf-5 -gz=zlib -ffunction-sections -Wl,--gc-sections",
  "clang++ -gdwarf-4",
  "clang++ -gdwarf-5 -ffunction-sections",
];

const build = (box, command) => shell(box, `${command} -O2 ${source("inlining.cpp")} -o app`);

function placesIn(path, addresses) {
  const lines = withElf(path, (elf) => SourceLines.of(elf));
  return addresses.map((address) => lines.placesAt(address).map(({ file, line }) => `${file}:${line}`));
}

cliTest(
  "lines and inlined calls are those that LLVM finds",
  { programs: ["clang++", "llvm-addr2line"] },
  async (box) => {
    for (const command of builds) {
      await build(box, command);
      const addresses = withElf(box.path("app"), (elf) => addressesIn(elf, 1));
      const input = addresses.map((address) => `0x${address.toString(16)}\n`).join("");
      const answers = execFileSync("llvm-addr2line", ["-aie", box.path("app")], { input, encoding: "utf8" }).split(
        /^0x.*\n/m,
      );
      const wanted = answers.slice(1).map((answer) => [...answer.matchAll(/^\/.*:\d+/gm)].map(([place]) => place));
      expect(wanted.some(({ length }) => length > 1)).toBe(true);
      expect(placesIn(box.path("app"), addresses), command).toEqual(wanted);

      await shell(
        box,
        "objcopy --only-keep-debug --compress-debug-sections=zstd app app.debug && objcopy -g --add-gnu-debuglink=app.debug app",
      );
      expect(placesIn(box.path("app"), addresses), `${command}, in a debug file`).toEqual(wanted);
    }
  },
);

cliTest("damaged DWARF gives places or none", { programs: ["clang++"] }, async (box) => {
  for (const command of [...builds, "g++ -g -Wl,--compress-debug-sections=zstd"]) {
    await build(box, command);
    const outcomes = outcomesOfDamage(box.path("app"), /^\.debug_(?!loc)/, 150, (elf) => {
      const lines = SourceLines.of(elf);
      return addressesIn(elf, 7).filter((address) => lines?.placesAt(address).length > 0).length > 0;
    });
    expect(outcomes).toEqual([false, true]);
  }
});
