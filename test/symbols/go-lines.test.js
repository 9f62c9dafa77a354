/** Lines from Go's table of functions, against those of the same program's DWARF. */
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { afterAll, expect } from "vitest";
import { CodeFile } from "../../src/symbols/addresses/code-file.ts";
import { ElfFile } from "../../src/symbols/elf.ts";
import { GoLines } from "../../src/symbols/go/lines.ts";
import { InputFile } from "../../src/symbols/input-file.ts";
import { cliTest } from "../support/index.js";
import { outcomesOfDamage } from "./damage.js";
import { source, tool } from "./support.js";

const directory = mkdtempSync(join(tmpdir(), "hitctl-go-lines-"));
afterAll(() => rmSync(directory, { recursive: true }));

/** The places of every byte of two functions, most of them read after the file is closed. */
function placesIn(path) {
  const file = new CodeFile(path, new InputFile(path));
  const functions = file.functions().all();
  file.placesAt(0);
  file.close();
  return ["main.main", "runtime.main"].flatMap((wanted) => {
    const { start, size } = functions.find(({ name }) => name === wanted);
    return Array.from({ length: size }, (_, offset) => file.placesAt(start + offset));
  });
}

cliTest("Go code without DWARF has the same places, and damage only takes them away", { programs: ["go"] }, () => {
  const [full, bare, lost] = ["full", "bare", "lost"].map((name) => join(directory, name));
  const env = { ...process.env, CGO_ENABLED: "0" };
  execFileSync("go", ["build", "-o", full, source("go/inlined.go")], { env, stdio: "pipe" });
  tool("strip", "-o", bare, full);
  const places = placesIn(bare);
  expect(places).toEqual(placesIn(full));
  expect(places.map((chain) => chain.map(({ inlined, file }) => `${inlined} ${basename(file)}`))).toContainEqual([
    "math/bits.Reverse16 bits.go",
    "main.inner inlined.go",
    "main.outer inlined.go",
    "undefined inlined.go",
  ]);

  // The runtime's record of the module says where the trees of inlined calls are. Newer releases need it for any name.
  const elf = ElfFile.fromBuffer(bare, readFileSync(bare));
  if (!elf.section(".go.module")) {
    tool("objcopy", "--rename-section", ".noptrdata=.other", bare, lost);
    expect(placesIn(lost)).toEqual(places.map((chain) => (chain.length > 1 ? [] : chain)));
  }

  const { addr, size } = elf.section(".text");
  const outcomes = outcomesOfDamage(bare, /gopclntab|^\.(rodata|noptrdata|go\.module)$/, 20, (damaged) => {
    const lines = GoLines.of(damaged);
    for (let offset = 0; offset < size; offset += 499) lines?.placesAt(Number(addr) + offset);
    return "survived";
  });
  expect(outcomes).toEqual(["survived"]);
});
