/** Rules for the code that linkers and C libraries leave out of their tables. */
import { PF_X } from "../../abi/elf.ts";
import { VDSO } from "../../abi/linux.ts";
import type { UnwindRegisters } from "../../abi/unwind-registers.ts";
import type { ElfFile } from "../elf.ts";
import { symbolTablesOf } from "../elf-tables.ts";
import { codeSections } from "./link-register.ts";
import { entryRule, ROOT, SIGNAL, UNKNOWN, type CoveredCode, type Rule } from "./rule.ts";

/** Enough for the dynamic loader's entry, which is the longest. */
const ENTRY_BYTES = 96;
const PLT_HEADER_BYTES = 16;
/** Only the vDSO and the C library have the code that returns from a signal, and a larger file is not searched. */
const MAX_SEARCHED_BYTES = 1 << 20;

const withRule = (start: number, size: number, rule: Rule): CoveredCode => ({
  start,
  end: start + size,
  forEachRule: (visit) => visit(start, rule),
});

/** Each begins a byte early, since a return address is looked up by the byte before it. */
function sigreturns(elf: ElfFile, { sigreturn }: UnwindRegisters): CoveredCode[] {
  const segment = elf.segments.find(({ flags, filesz }) => flags & PF_X && filesz <= MAX_SEARCHED_BYTES);
  const at = segment ? elf.read(segment.offset, segment.filesz).indexOf(sigreturn) : -1;
  return at < 0 ? [] : [withRule(Number(segment?.vaddr) + at - 1, sigreturn.length + 2, SIGNAL)];
}

function stubs(elf: ElfFile, registers: UnwindRegisters): CoveredCode[] {
  return elf.sections.flatMap(({ name, addr, size }) => {
    if (!/^\.i?plt/.test(name)) return [];
    const header = name === ".plt" ? PLT_HEADER_BYTES * (registers.link === undefined ? 1 : 2) : 0;
    return withRule(Number(addr) + header, size - header, entryRule(registers));
  });
}

/** Whether an arm64 instruction is a call, or moves the stack pointer down by a store or a subtraction. */
const needsFrame = (word: number): boolean =>
  word >>> 26 === 0x25 ||
  word >>> 10 === 0x358fc0 ||
  (word & 0xffc003e0) >>> 0 === 0xa98003e0 ||
  (word & 0xff0003ff) >>> 0 === 0xd10003ff;

/** arm64's vDSO has no table, and its clocks keep no frame pointer. They are found as the code that has no need of one. */
function leaves(elf: ElfFile, registers: UnwindRegisters): CoveredCode[] {
  const text = elf.path === VDSO && registers.link !== undefined ? elf.section(".text") : undefined;
  if (!text) return [];
  const [first, code] = [Number(text.addr), elf.data(text)];
  const symbols = symbolTablesOf(elf).flatMap((table) => [...table].map(({ address }) => Number(address) - first));
  const starts = [...new Set([0, ...symbols])].filter((at) => at >= 0 && at < code.length).sort((a, b) => a - b);
  return starts.flatMap((start, i) => {
    const size = (starts[i + 1] ?? code.length) - start;
    const words = Array.from({ length: size >> 2 }, (_, word) => code.readUInt32LE(start + 4 * word));
    const isSigreturn = code.indexOf(registers.sigreturn) === start;
    return isSigreturn || words.some(needsFrame) ? [] : withRule(first + start, size, entryRule(registers));
  });
}

/** Empty, but they begin a stretch, so that rules are inferred for arm64 code that comes before all that is covered. */
const sectionStarts = (elf: ElfFile, { link }: UnwindRegisters): CoveredCode[] =>
  link === undefined ? [] : codeSections(elf).map(({ addr }) => withRule(Number(addr), 0, UNKNOWN));

/** These give way to whatever a table covers. */
export const bareCode = (elf: ElfFile, registers: UnwindRegisters): CoveredCode[] => [
  ...sectionStarts(elf, registers),
  ...stubs(elf, registers),
  ...sigreturns(elf, registers),
  ...leaves(elf, registers),
  ...(elf.header.entry === 0n || isLibrary(elf) ? [] : [withRule(Number(elf.header.entry), ENTRY_BYTES, ROOT)]),
];

/** The entry of most libraries is just the start of their code. The loader's is real, and it needs no other library. */
const isLibrary = (elf: ElfFile): boolean =>
  !elf.section(".interp") && elf.section(".text")?.addr === elf.header.entry && elf.section(".dynsym") !== undefined;
