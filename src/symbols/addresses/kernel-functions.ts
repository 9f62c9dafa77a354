import { ELF_MAGIC, SectionType, SymbolType } from "../../abi/elf.ts";
import { HitctlError } from "../../common/errors.ts";
import { ElfFile, MAX_TABLE_BYTES } from "../elf.ts";
import { SymbolTable } from "../elf-tables.ts";
import { ifReadable, reading } from "../input-file.ts";
import { FunctionTable, toAddress, type FunctionFinder } from "./function-table.ts";
import { KallsymsFunctions } from "./kallsyms-functions.ts";
import { readUpTo } from "../../sys/descriptor.ts";

const UNBOUNDED = 2 ** 48;

/** As tprof(8) does: the larger alias wins, a size of 0 has no end, and the byte after a function belongs to it. */
function fromElf(elf: ElfFile): FunctionTable {
  const table = elf.sectionOfType(SectionType.SYMTAB);
  if (!table) throw elf.damaged("it has no symbol table");
  return new FunctionTable(
    [...new SymbolTable(elf, table)]
      .filter(({ type }) => type === SymbolType.FUNC)
      .sort((a, b) => b.size - a.size || (a.name < b.name ? -1 : 1))
      .map(({ name, address, size }) => ({ name, start: toAddress(address), size: size === 0 ? UNBOUNDED : size + 1 })),
  );
}

/** Reads /dev/ksyms or a copy of it, a kernel's ELF file, or a copy of /proc/kallsyms. */
export function kernelFunctionsIn(path: string): FunctionFinder {
  const data = reading(path, () => readUpTo(path, MAX_TABLE_BYTES + 1));
  if (data.length > MAX_TABLE_BYTES) {
    throw new HitctlError("LIMIT_EXCEEDED", `${path} is larger than ${MAX_TABLE_BYTES >> 20} MiB`, {
      hint: "give a copy of /dev/ksyms, or a kernel without its debug information",
    });
  }
  if (data.toString("latin1", 0, ELF_MAGIC.length) === ELF_MAGIC) return fromElf(ElfFile.fromBuffer(path, data));
  const kallsyms = new KallsymsFunctions(data);
  if (!kallsyms.isEmpty) return kallsyms;
  throw new HitctlError("BAD_BINARY", `${path} holds no kernel symbols`, {
    hint: "give a copy of /dev/ksyms, the kernel's ELF file, or a copy of /proc/kallsyms that root made",
  });
}

/** The functions of the kernel that `backend` samples on this machine; empty if they are hidden or missing. */
export function runningKernelFunctions(backend: string): FunctionFinder {
  const path = backend === "tprof" ? process.env.HITCTL_KSYMS || "/dev/ksyms" : "/proc/kallsyms";
  return ifReadable(() => kernelFunctionsIn(path)) ?? new FunctionTable([]);
}
