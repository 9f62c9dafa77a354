import { Machine, SectionType } from "../../abi/elf.ts";
import type { ElfFile } from "../elf.ts";
import { relocationsOf, SymbolTable } from "../elf-tables.ts";
import type { FunctionRange } from "./function-table.ts";

const INDIRECT_JUMP = Buffer.from([0xff, 0x25]);
const JUMP_LENGTH = 6;

/** On x86-64 each stub jumps through a slot, and the slot's relocation names the function. */
export function pltStubs(elf: ElfFile): FunctionRange[] {
  const dynamic = elf.sectionOfType(SectionType.DYNSYM);
  if (elf.header.machine !== Machine.X86_64 || !dynamic) return [];
  const stubsBySlot = new Map<bigint, Omit<FunctionRange, "name">>();
  for (const section of elf.sections.filter(({ name }) => name.startsWith(".plt"))) {
    const code = elf.data(section);
    const size = section.entsize === 8 ? 8 : 16;
    for (let at = 0; at + size <= code.length; at += size) {
      const jump = code.subarray(at, at + size - 4).indexOf(INDIRECT_JUMP);
      if (jump < 0) continue;
      const slot = section.addr + BigInt(at + jump + JUMP_LENGTH + code.readInt32LE(at + jump + INDIRECT_JUMP.length));
      stubsBySlot.set(slot, { start: Number(section.addr) + at, size });
    }
  }
  const symbols = new SymbolTable(elf, dynamic);
  const stubs: FunctionRange[] = [];
  // .rela.dyn may be huge, and serves only the few stubs of .plt.got.
  const relocations = elf.sections.filter(
    ({ link, name, size }) => link === dynamic.index && (name === ".rela.plt" || size < 2 ** 18),
  );
  for (const section of relocations) {
    for (const { address, symbol } of relocationsOf(elf, section)) {
      const stub = stubsBySlot.get(address);
      if (stub && symbol > 0 && symbol < symbols.count) stubs.push({ ...stub, name: `${symbols.at(symbol).name}@plt` });
    }
  }
  return stubs;
}
