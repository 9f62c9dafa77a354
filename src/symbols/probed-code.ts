/** Judges whether a file that the scope runs holds code that a probe means, and misses. */
import { basename } from "node:path";
import { SectionType, SymbolBinding } from "../abi/elf.ts";
import { closingAfter } from "../common/cleanup.ts";
import { listOf } from "../common/text.ts";
import type { Caveat } from "../counting/caveats.ts";
import { parseProbe } from "../query/probe.ts";
import { symbolsWithDebug } from "./debug-file.ts";
import { withElf, type ElfFile, type ElfSection } from "./elf.ts";
import { dependenciesOf, SymbolTable } from "./elf-tables.ts";
import { isFunction, matchesAmong } from "./function-matches.ts";
import { rootedPath } from "./in-root.ts";
import { readableName } from "./function-name.ts";
import { ifReadable, InputFile } from "./input-file.ts";
import { isLibraryName, isNamesake } from "./library-name.ts";
import { identityAt, reach, type RunningCode } from "./running-code.ts";
import { usdtSites } from "./usdt.ts";
import type { UserTarget } from "./user-probes.ts";
import type { UserProbe } from "./user-site.ts";

/** What one user probe is meant to count. Stored with named objects. */
export interface ProbedCode {
  /** The probe, as it was typed. */
  text: string;
  /** The probe without its file. */
  subject: string;
  /** For a probe that gives a path: where its files are. */
  paths?: string[];
  /** The files that have its probes, each by its device and inode, and by any other name that a back end has for it. */
  files: string[];
  /** The file names that it goes by. */
  names: string[];
  /** Its functions that another file can stand in for, by defining them too. */
  exports: string[];
  /** The libraries that its own file needs. They are searched after it, so they stand in for nothing. */
  needed: string[];
}

/** A caveat that holds after a reset too, for as long as any process runs the file at `path`. */
export type FileDoubt = Caveat & { path: string };

export function probedCode(probe: UserProbe, targets: readonly UserTarget[]): ProbedCode {
  const { text, path } = probe;
  const all = (pick: (target: UserTarget) => string[] | undefined): string[] => [
    ...new Set(targets.flatMap((target) => pick(target) ?? [])),
  ];
  const names = [...new Set([basename(path), ...all((target) => [basename(rootedPath(target.path).path)])])];
  const subject = [probe.kind, "provider" in probe ? probe.provider : "", probe.name].join(":");
  const paths = path.includes("/") ? all((target) => [rootedPath(target.path).path]) : undefined;
  const files = targets.flatMap((target) => identityAt(target.path) ?? []);
  return {
    text,
    subject,
    paths,
    files,
    names,
    exports: all(({ exports }) => exports),
    needed: all(({ needed }) => needed),
  };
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

export const fileUnused = (path: string): Caveat => ({ code: "file_unused", message: `the command never ran ${path}` });

/** Undefined if the file has no symbols to tell by. */
function definedAmong(elf: ElfFile, names: readonly string[]): string[] | undefined {
  // A program that is linked statically has no dynamic symbols, but may have its own copy of any function.
  const isStatic = !elf.section(".interp") && elf.header.entry !== 0n && dependenciesOf(elf).needed.length === 0;
  const section = elf.sectionOfType(SectionType.DYNSYM);
  return definedIn(
    elf,
    isStatic && !isLibraryName(basename(elf.path)) ? elf.sectionOfType(SectionType.SYMTAB) : section,
    names,
  );
}

function definedIn(elf: ElfFile, section: ElfSection | undefined, names: readonly string[]): string[] | undefined {
  if (!section) return undefined;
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

export interface FileThatRan {
  /** As in a code's `files`. */
  id: string | undefined;
  /** As the scope knows it. */
  path: string;
  /** A path that opens it here, if one does. */
  open(): string | undefined;
}

function ownCopyIn({ path, open }: FileThatRan, { text, exports }: ProbedCode): FileDoubt[] {
  const here = open();
  const own = here === undefined ? undefined : ifReadable(() => withElf(here, (elf) => definedAmong(elf, exports)));
  if (own === undefined) {
    const message = `${path} ran, but has gone or has no symbols; it may have its own ${listOf(exports.map(readableName))}`;
    return [{ code: "files_unchecked", message, path }];
  }
  const message = `${path} has its own ${listOf(own.map(readableName))}, whose calls ${text} does not count`;
  return own.length > 0 ? [{ code: "other_copy", message, path }] : [];
}

/** Whether a file elsewhere has only its name in common with the probed one: it has its symbols, and none matches. */
function isUnrelated({ text, paths }: ProbedCode, { path, open }: FileThatRan): boolean {
  const here = paths && !paths.includes(path) ? open() : undefined;
  const probe = parseProbe(text) as UserProbe;
  const lacksMatch = (elf: ElfFile): boolean => {
    if (probe.kind === "usdt") return usdtSites(elf, probe).sites.length === 0;
    const { symbols, stripped } = symbolsWithDebug(elf);
    return !stripped && matchesAmong(symbols, probe.name, false).length === 0;
  };
  return here !== undefined && ifReadable(() => withElf(here, lacksMatch)) === true;
}

/** What the probes miss in a file that ran. Files of one name that the user has told apart by their paths are no doubt. */
export function judgeFile(codes: readonly ProbedCode[], file: FileThatRan): FileDoubt[] {
  const name = basename(file.path);
  const probing = codes.filter(({ files }) => files.includes(file.id ?? ""));
  return codes.flatMap((code) => {
    if (probing.some(({ subject }) => subject === code.subject)) return [];
    if (isNamesake(code.names, name)) {
      const isToldApart = code.paths && probing.some(({ paths }) => paths);
      return isToldApart || isUnrelated(code, file) ? [] : otherCopy(code, file.path);
    }
    return code.exports.length === 0 || isNamesake(code.needed, name) ? [] : ownCopyIn(file, code);
  });
}

export function judgeRunning(codes: readonly ProbedCode[], running: readonly RunningCode[]): FileDoubt[] {
  const files = new Map(running.map((code) => [`${code.device} ${code.inode}`, code]));
  return [...files.values()].flatMap((code) => {
    const file = reach(code);
    return judgeFile(codes, { id: file?.identity, path: code.path, open: () => file?.path });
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
