/** Judges whether a file that the scope runs holds code that a probe means, and misses. */
import { basename } from "node:path";
import { SectionType, SymbolBinding } from "../abi/elf.ts";
import { closingAfter } from "../common/cleanup.ts";
import { listOf } from "../common/text.ts";
import type { Caveat } from "../counting/caveats.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { SymbolTable } from "./elf-tables.ts";
import { isFunction } from "./function-matches.ts";
import { rootedPath } from "./in-root.ts";
import { ifReadable, InputFile } from "./input-file.ts";
import { isNamesake } from "./library-name.ts";
import { reach, type RunningCode } from "./running-code.ts";
import type { UserTarget } from "./user-probes.ts";
import type { UserProbe } from "./user-site.ts";

/** What one user probe is meant to count. Stored with named objects. */
export interface ProbedCode {
  /** The probe, as it was typed. */
  text: string;
  /** The file names that it goes by. */
  names: string[];
  /** Its functions that another file can stand in for, by defining them too. */
  exports: string[];
  /** The libraries that its own file needs. They are searched after it, so they stand in for nothing. */
  needed: string[];
}

/** A caveat that holds after a reset too, for as long as any process runs the file at `path`. */
export type FileDoubt = Caveat & { path: string };

export function probedCode({ text, path }: UserProbe, targets: readonly UserTarget[]): ProbedCode {
  const all = (pick: (target: UserTarget) => string[] | undefined): string[] => [
    ...new Set(targets.flatMap((target) => pick(target) ?? [])),
  ];
  const names = [...new Set([basename(path), ...all((target) => [basename(rootedPath(target.path).path)])])];
  return { text, names, exports: all(({ exports }) => exports), needed: all(({ needed }) => needed) };
}

export const otherCopy = ({ text }: ProbedCode, path: string, why = "which was not probed"): FileDoubt => ({
  code: "other_copy",
  message: `${text} misses what ran in ${path}, another file of that name, ${why}`,
  path,
});

export const notPlaced = (path: string, why: string): FileDoubt => ({
  code: "not_placed",
  message: `a process ran ${path} without its probes in place: ${why}`,
  path,
});

function definedAmong(elf: ElfFile, names: readonly string[]): string[] {
  // A program that is linked statically has no dynamic symbols, but may have its own copy of any function.
  const section = elf.sectionOfType(SectionType.DYNSYM) ?? elf.sectionOfType(SectionType.SYMTAB);
  if (!section) return [];
  // Most files do not even mention a few names, which is quick to see.
  const strings = names.length > 16 ? undefined : elf.data(elf.linked(section));
  const wanted = new Set(names.filter((name) => strings?.includes(`${name}\0`) ?? true));
  const table = wanted.size > 0 ? new SymbolTable(elf, section) : undefined;
  const defined: string[] = [];
  table?.forEachFunction((index) => {
    const symbol = table.at(index);
    if (wanted.has(symbol.name) && isFunction(symbol) && symbol.binding !== SymbolBinding.LOCAL)
      defined.push(symbol.name);
  });
  return defined;
}

/**
 * The doubts about a file that ran and has no probes. The scope knows it as `path`, and `open` gives a path that opens
 * it here, if one does.
 */
export function judgeUnprobed(codes: readonly ProbedCode[], path: string, open: () => string | undefined): FileDoubt[] {
  const name = basename(path);
  return codes.flatMap((code): FileDoubt[] => {
    if (isNamesake(code.names, name)) return [otherCopy(code, path)];
    if (code.exports.length === 0 || isNamesake(code.needed, name)) return [];
    const here = open();
    if (here === undefined) {
      return [
        {
          code: "files_unchecked",
          message: `${path} ran and has gone; it may have had its own ${listOf(code.exports)}`,
          path,
        },
      ];
    }
    const own = ifReadable(() => withElf(here, (elf) => definedAmong(elf, code.exports))) ?? [];
    const message = `${path} has its own ${listOf(own)}, whose calls ${code.text} does not count`;
    return own.length > 0 ? [{ code: "other_copy", message, path }] : [];
  });
}

/** The doubts about running code, but for that of the `probed` files, which are given by their identities. */
export function judgeRunning(
  codes: readonly ProbedCode[],
  running: readonly RunningCode[],
  probed: ReadonlySet<string>,
): FileDoubt[] {
  const files = new Map(running.map((code) => [`${code.device} ${code.inode}`, code]));
  return [...files.values()].flatMap((code) => {
    const file = reach(code);
    return file && probed.has(file.identity) ? [] : judgeUnprobed(codes, code.path, () => file?.path);
  });
}

const byteAt = (path: string, offset: bigint | number): number | undefined =>
  ifReadable(() => closingAfter(new InputFile(path), (file) => file.read(Number(offset), 1)[0]));

/** Whether a running process has the instruction at `offset` of the file at `path` as it is there, with no breakpoint. */
export function lacksBreakpoint(
  { pid, start, end, offset: first }: RunningCode,
  path: string,
  offset: number,
): boolean {
  const address = start + BigInt(offset) - first;
  if (address < start || address >= end) return false;
  const byte = byteAt(`/proc/${pid}/mem`, address);
  return byte !== undefined && byte === byteAt(path, offset);
}
