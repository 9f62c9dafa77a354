import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { Machine } from "../abi/elf.ts";
import { bytes, struct, u32, u64, untilNul } from "../abi/layout.ts";
import { HitctlError } from "../common/errors.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { dependenciesOf } from "./elf-tables.ts";
import { ifReadable, reading } from "./input-file.ts";

const CACHE_MAGIC = "glibc-ld.so.cache1.1";
const cacheHeader = struct({ magic: bytes(CACHE_MAGIC.length), nlibs: u32, rest: bytes(24) });
const cacheEntry = struct({ flags: u32, key: u32, value: u32, osversion: u32, hwcap: u64 });

/** For systems with no ld.so cache, such as those with musl. */
const LIBRARY_DIRECTORIES = ["/lib", "/usr/lib", "/lib64", "/usr/lib64", "/usr/local/lib"];

/** x32 libraries share x86-64's machine number. */
const kindOf = (elf: ElfFile): string => `${elf.header.machine}/${elf.bits}`;
const nativeKind = (): string => `${process.arch === "arm64" ? Machine.AARCH64 : Machine.X86_64}/64`;

export const runsHere = (elf: ElfFile): boolean =>
  kindOf(elf) === nativeKind() || (process.arch === "x64" && kindOf(elf) === `${Machine.I386}/32`);

function cachedLibraries(): string[] {
  const file = ifReadable(() => readFileSync("/etc/ld.so.cache"));
  // An older table may come first; offsets count from the header of the newer.
  const start = file?.indexOf(CACHE_MAGIC) ?? -1;
  if (!file || start < 0 || file.length < start + cacheHeader.size) return [];
  const cache = file.subarray(start);
  const room = Math.floor((cache.length - cacheHeader.size) / cacheEntry.size);
  return Array.from({ length: Math.min(cacheHeader.decode(cache).nlibs, room) }, (_, i) => {
    const { value } = cacheEntry.decode(cache, cacheHeader.size + i * cacheEntry.size);
    return untilNul(cache.subarray(value)).toString();
  });
}

const directoriesIn = (variable: string): string[] => process.env[variable]?.split(":").filter(Boolean) ?? [];
const filesIn = (directory: string): string[] =>
  ifReadable(() => readdirSync(directory))?.map((name) => join(directory, name)) ?? [];
const isFile = (path: string): boolean => ifReadable(() => statSync(path).isFile()) ?? false;

/** `libz` and `libz.so` both stand for libz.so.1, and `libpython3.11` for libpython3.11.so.1.0. */
function standsFor(name: string, file: string): boolean {
  if (!file.startsWith(name)) return false;
  const rest = file.slice(name.length);
  return /\.so(\.|$)/.test(name) ? /^(\.\d+)*$/.test(rest) : /^(-[\d.]+)?\.so(\.\d+)*$/.test(rest);
}

/** The distinct libraries that `name` stands for, in the first place that has any. */
function findLibraries(name: string, directories: readonly string[], kind: string): string[] {
  const listing = (directory: string) => (): string[] => filesIn(directory);
  for (const place of [...directories.map(listing), cachedLibraries, ...LIBRARY_DIRECTORIES.map(listing)]) {
    const found = place()
      .filter((path) => standsFor(name, basename(path)))
      .filter((path) => ifReadable(() => withElf(path, kindOf)) === kind);
    const exact = found.filter((path) => basename(path) === name);
    if (found.length > 0) return [...new Set((exact.length > 0 ? exact : found).map((path) => realpathSync(path)))];
  }
  return [];
}

/** The libraries that `elf` names itself, as far as they can be found. */
export function neededLibraries(elf: ElfFile): { name: string; path: string }[] {
  const { needed, directories } = dependenciesOf(elf);
  const own = directories.slice(0, 16).map((directory) => directory.replace(/\$\{?ORIGIN\}?/, () => dirname(elf.path)));
  return needed.slice(0, 128).flatMap((name) => {
    const [path] = findLibraries(name, [...directoriesIn("LD_LIBRARY_PATH"), ...own], kindOf(elf));
    return path === undefined ? [] : [{ name, path }];
  });
}

function findByName(name: string, directory: string): string {
  const inDirectory = (path: string): string => resolve(directory, path);
  const program = directoriesIn("PATH")
    .map((entry) => resolve(directory, entry, name))
    .find(isFile);
  if (program !== undefined) return program;
  const libraries = findLibraries(name, directoriesIn("LD_LIBRARY_PATH").map(inDirectory), nativeKind());
  if (libraries.length > 1) {
    throw new HitctlError("BAD_PROBE", `${name} stands for several libraries: ${libraries.join(", ")}`, {
      hint: "give the path of the one that the program loads; ldd shows it",
    });
  }
  const path = libraries[0] ?? inDirectory(name);
  if (isFile(path)) return path;
  const known = cachedLibraries().map((library) => basename(library).replace(/\.so(\..*)?$/, ""));
  const near = known.includes(`lib${name}`) ? [`lib${name}`] : nearNames(name, known);
  throw new HitctlError("NO_SUCH_FILE", `there is no program or library named ${name}`, {
    hint: `${didYouMean(near)}give its path, such as ./${name}`,
  });
}

/** The real path of what a probe names: a path, or else a program on PATH, a library, or a file in `directory`. */
export function findBinary(name: string, directory: string): string {
  const path = name.includes("/") ? resolve(directory, name) : findByName(name, directory);
  const file = reading(name, () => statSync(path, { bigint: true }));
  const real = ifReadable(() => realpathSync(path)) ?? path;
  // The links under /proc/PID lead to a container's file or a deleted one, though their text names another.
  const other = ifReadable(() => statSync(real, { bigint: true }));
  return other?.dev === file.dev && other.ino === file.ino ? real : path;
}
