import { readFileSync } from "node:fs";
import { ElfFile } from "../elf.ts";
import { ifReadable, InputFile } from "../input-file.ts";
import { FileFunctions } from "./file-functions.ts";
import { FunctionTable, type FunctionFinder } from "./function-table.ts";

function readOwnVdso(): FunctionFinder | undefined {
  const [, start, end] = /^(\w+)-(\w+) .*\[vdso\]$/m.exec(readFileSync("/proc/self/maps", "latin1")) ?? [];
  if (start === undefined || end === undefined) return undefined;
  const memory = new InputFile("/proc/self/mem");
  try {
    const image = memory.read(parseInt(start, 16), parseInt(end, 16) - parseInt(start, 16));
    return new FileFunctions(ElfFile.fromBuffer("[vdso]", image));
  } finally {
    memory.close();
  }
}

/** The running kernel gives every 64-bit process the same vdso, so this process's will do. */
export const vdsoFunctions = (): FunctionFinder => ifReadable(readOwnVdso) ?? new FunctionTable([]);
