import { ElfFile } from "../elf.ts";
import { ifReadable, InputFile } from "../input-file.ts";
import { FileFunctions } from "./file-functions.ts";
import { FunctionTable, type FunctionFinder } from "./function-table.ts";
import { closingAfter } from "../../common/cleanup.ts";
import { vdsoOf } from "../../sys/proc.ts";

function readOwnVdso(): FunctionFinder | undefined {
  const vdso = vdsoOf("self");
  if (!vdso) return undefined;
  const [from, to] = [Number(vdso.start), Number(vdso.end)];
  const image = closingAfter(new InputFile("/proc/self/mem"), (memory) => memory.read(from, to - from));
  return new FileFunctions(ElfFile.fromBuffer("[vdso]", image));
}

/** The running kernel gives every 64-bit process the same vdso, so this process's will do. */
export const vdsoFunctions = (): FunctionFinder => ifReadable(readOwnVdso) ?? new FunctionTable([]);
