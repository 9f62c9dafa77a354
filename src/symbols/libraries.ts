/** Finds libraries where the dynamic loader would, without running it. */
import { readdirSync, readFileSync, realpathSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { Machine } from "../abi/elf.ts";
import { bytes, struct, u32, u64 } from "../abi/layout.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { dependenciesOf } from "./elf-tables.ts";
import { pathInRoot } from "./in-root.ts";
import { ifReadable } from "./input-file.ts";
import { standsFor, stemOf } from "./library-name.ts";

const CACHE_MAGIC = "glibc-ld.so.cache1.1";
const cacheHeader = struct({ magic: bytes(CACHE_MAGIC.length), nlibs: u32, rest: bytes(24) });
const cacheEntry = struct({ flags: u32, key: u32, value: u32, osversion: u32, hwcap: u64 });

const triplets = process.arch === "arm64" ? ["aarch64-linux-gnu"] : ["x86_64-linux-gnu", "i386-linux-gnu"];
/** Where loaders look after the ld.so cache, which musl and many container images lack. Debian's folders come first. */
const LIBRARY_DIRECTORIES = [
  ...triplets.flatMap((triplet) => [`/lib/${triplet}`, `/usr/lib/${triplet}`]),
  ...["/lib", "/usr/lib", "/lib64", "/usr/lib64", "/lib32", "/usr/lib32", "/usr/local/lib"],
];
const MAX_LIBRARIES = 512;

/** x32 libraries share x86-64's machine number. */
const kindOf = (elf: ElfFile): string => `${elf.header.machine}/${elf.bits}`;
const nativeKind = (): string => `${process.arch === "arm64" ? Machine.AARCH64 : Machine.X86_64}/64`;

export const runsHere = (elf: ElfFile): boolean =>
  kindOf(elf) === nativeKind() || (process.arch === "x64" && kindOf(elf) === `${Machine.I386}/32`);

const caches = new Map<string, string[]>();

function readCache(root: string): string[] {
  const file = ifReadable(() => readFileSync(pathInRoot(root, "/etc/ld.so.cache")));
  // An older table may come first; offsets count from the header of the newer.
  const start = file?.indexOf(CACHE_MAGIC) ?? -1;
  if (!file || start < 0 || file.length < start + cacheHeader.size) return [];
  const cache = file.subarray(start);
  const room = Math.floor((cache.length - cacheHeader.size) / cacheEntry.size);
  return Array.from({ length: Math.min(cacheHeader.decode(cache).nlibs, room) }, (_, i) => {
    const at = u32.read(cache, cacheHeader.size + i * cacheEntry.size + cacheEntry.offsets.value);
    return cache.toString("utf8", at, cache.indexOf(0, at));
  });
}

export function cachedLibraries(root = "/"): string[] {
  const paths = caches.get(root) ?? readCache(root);
  // One search reads the cache many times, but the holder outlives changes to it.
  if (caches.size === 0) queueMicrotask(() => caches.clear());
  caches.set(root, paths);
  return paths;
}

export const directoriesIn = (list: string | undefined): string[] => list?.split(":").filter(Boolean) ?? [];

/** The distinct libraries that `name` stands for, in the first place under `root` that has any. */
export function findLibraries(name: string, directories: readonly string[], kind = nativeKind(), root = "/"): string[] {
  const listing = (directory: string) => (): string[] =>
    ifReadable(() => readdirSync(pathInRoot(root, directory)))?.map((file) => join(directory, file)) ?? [];
  const stem = stemOf(name);
  const real = (path: string): string => (root === "/" ? realpathSync(path) : pathInRoot(root, path));
  for (const place of [...directories.map(listing), () => cachedLibraries(root), ...LIBRARY_DIRECTORIES.map(listing)]) {
    const found = place()
      .filter((path) => path.includes(stem) && standsFor(name, basename(path)))
      .filter((path) => ifReadable(() => withElf(real(path), kindOf)) === kind);
    const exact = found.filter((path) => basename(path) === name);
    if (found.length > 0) return [...new Set((exact.length > 0 ? exact : found).map(real))];
  }
  return [];
}

export interface Library {
  /** As it was asked for. */
  name: string;
  path: string;
}

/** Where the loader looks for what `elf` needs, and what `elf` hands down to those libraries. */
function searchPaths(elf: ElfFile, inherited: readonly string[]): { own: string[]; handedDown: string[] } {
  const expand = (list: string[]): string[] =>
    list.slice(0, 16).map((directory) => directory.replace(/\$\{?ORIGIN\}?/, () => dirname(elf.path)));
  const { rpath, runpath } = dependenciesOf(elf);
  const fromEnvironment = directoriesIn(process.env.LD_LIBRARY_PATH);
  if (runpath.length > 0) return { own: [...fromEnvironment, ...expand(runpath)], handedDown: [...inherited] };
  const handedDown = [...expand(rpath), ...inherited];
  return { own: [...handedDown, ...fromEnvironment], handedDown };
}

function locate(elf: ElfFile, names: readonly string[], directories: readonly string[]): Library[] {
  return names.slice(0, 128).flatMap((name) => {
    const path = name.includes("/")
      ? ifReadable(() => realpathSync(name))
      : findLibraries(name, directories, kindOf(elf))[0];
    return path === undefined ? [] : [{ name: basename(name), path }];
  });
}

/** The libraries that `elf` names itself, as far as they can be found. */
export const neededLibraries = (elf: ElfFile): Library[] =>
  locate(elf, dependenciesOf(elf).needed, searchPaths(elf, []).own);

/** The libraries that a program starts with in this environment, in the order in which they are loaded. */
export function* startupLibraries(program: string): Generator<Library> {
  const queue = [{ path: program, inherited: [] as string[] }];
  const asked = new Set<string>();
  for (const { path, inherited } of queue) {
    const preloaded = path === program ? (process.env.LD_PRELOAD?.split(/[ :]/).filter(Boolean) ?? []) : [];
    const found = ifReadable(() =>
      withElf(path, (elf) => {
        const { own, handedDown } = searchPaths(elf, inherited);
        const names = [...preloaded, ...dependenciesOf(elf).needed].filter((name) => !asked.has(name));
        for (const name of names) asked.add(name);
        return locate(elf, names, own).map((library) => ({ ...library, inherited: handedDown }));
      }),
    );
    yield* found ?? [];
    if (queue.length < MAX_LIBRARIES) queue.push(...(found ?? []));
  }
}
