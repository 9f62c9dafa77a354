/** What DWARF and .eh_frame say of real programs, and of damaged ones. */
import { copyFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CallFrames } from "../../src/symbols/code/call-frames.ts";
import { inlinedFunctions } from "../../src/symbols/inlining.ts";
import { withElf } from "../../src/symbols/elf.ts";
import { cliTest } from "../support/index.js";
import { outcomesOfDamage } from "./damage.js";
import { compiled, source, tool } from "./support.js";

const NAMES = ["both", "both_alias", "local_both", "called", "main"];
const INLINED = ["both", "both_alias", "local_both"];

const inlinedAmong = (path, names = NAMES) => names.filter(withElf(path, (elf) => inlinedFunctions(elf)));

function build(box, command, file = "inlining.c", name = "app") {
  const [compiler, ...flags] = command.split(" ");
  tool(compiler, "-O2", "-g", ...flags, "-o", box.path(name), source(file));
  return box.path(name);
}

for (const command of [
  "gcc -gdwarf-4",
  "gcc -gdwarf-5 -gz=zlib",
  "gcc -gdwarf-4 -gz=zlib-gnu",
  "gcc -gdwarf-5 -gdwarf64",
  "gcc -flto -rdynamic",
  "clang -gdwarf-4",
  "clang -gdwarf-5 -gz=zlib -ffunction-sections",
]) {
  cliTest(`inlined functions are found after ${command}`, { programs: [command.split(" ")[0]] }, (box) => {
    expect(inlinedAmong(build(box, command))).toEqual(INLINED);
  });
}

for (const compiler of ["g++", "clang++"]) {
  cliTest(`${compiler}'s overloads and static functions are told apart`, { programs: [compiler] }, (box) => {
    const [byInt, byLong, hidden] = ["_ZN2db4Conn4sendEi", "_ZN2db4Conn4sendEl", "_ZL6hiddeni"];
    expect(inlinedAmong(build(box, compiler, "inlining.cpp"), [byInt, byLong, hidden])).toEqual([byInt, hidden]);
  });
}

cliTest("DWARF is read from a debug file, and from the file that dwz shares", { programs: ["dwz"] }, (box) => {
  const [app, debug, twin, shared] = [build(box, "gcc"), ...["app.debug", "twin", "shared"].map((at) => box.path(at))];
  copyFileSync(app, twin);
  tool("dwz", "-m", shared, app, twin);
  tool("objcopy", "--only-keep-debug", app, debug);
  tool("strip", app);
  expect(withElf(app, (elf) => inlinedFunctions(elf))).toBeUndefined();
  tool("objcopy", `--add-gnu-debuglink=${debug}`, app);
  expect(withElf(debug, (elf) => elf.section(".gnu_debugaltlink"))).toBeDefined();
  expect(inlinedAmong(app)).toEqual(INLINED);
});

cliTest("damaged DWARF gives an answer or none", { programs: ["clang"] }, (box) => {
  for (const command of ["gcc -gdwarf-4", "gcc -gz=zlib", "clang -gdwarf-5 -ffunction-sections"]) {
    const sections = /^\.debug_(info|abbrev|str|addr|r)/;
    const outcomes = outcomesOfDamage(build(box, command), sections, 150, (elf) => typeof inlinedFunctions(elf));
    expect(outcomes).toEqual(["function", "undefined"]);
  }
});

const onX86 = test.skipIf(process.arch !== "x64");

onX86("call frames have the ranges and rules that readelf finds", () => {
  const path = compiled("names.cpp");
  const frames = withElf(path, (elf) => new CallFrames(elf));
  const entries = [...tool("readelf", "-wF", path).matchAll(/FDE .* pc=(\w+)\.\.(\w+)\n((?:.+\n)*)/g)];
  expect(entries.length).toBeGreaterThan(5);
  for (const [, first, last, rows] of entries) {
    const [start, end] = [parseInt(first, 16), parseInt(last, 16)];
    expect(frames.rangeAt(end - 1)).toMatchObject({ start, end });
    for (const [, address, rule] of rows.matchAll(/^(\w{16}) (\S+)/gm)) {
      expect(frames.hasFrameAt(parseInt(address, 16))).toBe(rule !== "rsp+8");
    }
  }
});

onX86("damaged call frames give answers or BAD_BINARY", () => {
  const outcomes = outcomesOfDamage(compiled("names.cpp"), /^\.eh_frame$/, 400, (elf) => {
    const frames = new CallFrames(elf);
    const { addr, size } = elf.section(".text");
    for (let at = Number(addr); at < Number(addr) + size; at += 4) frames.hasFrameAt(at);
    return "answers";
  });
  expect(outcomes).toEqual(["BAD_BINARY", "answers"]);
});
