import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { syscallEntries, syscallNumber } from "../../src/abi/syscalls.ts";
import { trampolineCalls, trampolineCode } from "../../src/abi/trampoline.ts";
import { checkout, cliTest } from "../support/index.js";

test("the trampoline's call numbers are those of the system call tables", () => {
  for (const [name, numbers] of Object.entries(trampolineCalls)) {
    const entry = syscallEntries().find(([known]) => known === name);
    expect([name, ...numbers]).toEqual([name, syscallNumber(entry, "x64"), syscallNumber(entry, "arm64")]);
  }
});

cliTest("the trampoline's bytes are what its comments assemble to", { programs: ["as", "objcopy"] }, (box) => {
  const source = readFileSync(`${checkout}/src/abi/trampoline.ts`, "utf8");
  const [listing] = new RegExp(`^const ${process.arch} = .*?^\\]`, "ms").exec(source);
  const syntax = process.arch === "x64" ? [".intel_syntax noprefix"] : [];
  writeFileSync(box.path("code.s"), [...syntax, ...listing.match(/(?<=\/\/).*/g), ""].join("\n"));
  execFileSync("sh", ["-c", "as code.s -o code.o && objcopy -O binary -j .text code.o code"], { cwd: box.dir });
  expect(readFileSync(box.path("code"))).toEqual(trampolineCode(process.arch));
});
