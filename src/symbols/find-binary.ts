/** From the file name in a probe to the files that it means. */
import { realpathSync, statSync } from "node:fs";
import { basename, resolve } from "node:path";
import { HitctlError } from "../common/errors.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import type { Query } from "../query/query.ts";
import { namespaceOf, readProc } from "../sys/proc.ts";
import { pathInRoot } from "./in-root.ts";
import { ifReadable, reading } from "./input-file.ts";
import { cachedLibraries, directoriesIn, findLibraries, startupLibraries } from "./libraries.ts";
import { isNamesake, standsFor } from "./library-name.ts";
import type { SiteOptions } from "./user-site.ts";
import { codeRunBy, filesAmong, identityAt, statusOf } from "./running-code.ts";
import { isNarrow } from "../query/scope.ts";
import { processesIn } from "../targets/members.ts";

const isFile = (path: string): boolean => statusOf(path)?.isFile() ?? false;

function findByName(name: string, directory: string): string {
  const inDirectory = (path: string): string => resolve(directory, path);
  const program = directoriesIn(process.env.PATH)
    .map((entry) => resolve(directory, entry, name))
    .find(isFile);
  if (program !== undefined) return program;
  const libraries = findLibraries(name, directoriesIn(process.env.LD_LIBRARY_PATH).map(inDirectory));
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
  reading(name, () => statSync(path));
  const real = ifReadable(() => realpathSync(path)) ?? path;
  // The links under /proc/PID lead to a container's file or a deleted one, though their text names another.
  return identityAt(real) === identityAt(path) ? real : path;
}

/** What is counted: a command's `program`, or the processes of a `scope`. With neither, a name means this machine's file. */
export type Target = Pick<Query, "directory" | "program"> &
  Partial<Pick<Query, "scope">> &
  Pick<SiteOptions, "cacheDirectory">;

/** The command itself, or a library that it starts with. */
function fileOfProgram(name: string, program: string, directory: string): string | undefined {
  const path = name.includes("/") ? undefined : ifReadable(() => findBinary(program, directory));
  if (path === undefined || name === basename(program) || name === basename(path)) return path;
  for (const library of startupLibraries(path)) {
    if (standsFor(name, library.name) || standsFor(name, basename(library.path))) return library.path;
  }
  return undefined;
}

/** What the name would mean to a process, by its own root directory and environment. */
function filesInRootOf(pid: number, name: string): string[] {
  const root = `/proc/${pid}/root`;
  if (name.startsWith("/")) return [pathInRoot(root, name)].filter(isFile);
  const environment = readProc(`${pid}/environ`, "utf8")?.split("\0") ?? [];
  const listed = (variable: string): string[] =>
    directoriesIn(environment.find((entry) => entry.startsWith(`${variable}=`))?.slice(variable.length + 1));
  const program = listed("PATH")
    .map((entry) => pathInRoot(root, `${entry}/${name}`))
    .find(isFile);
  const found = program ? [program] : findLibraries(name, listed("LD_LIBRARY_PATH"), undefined, root);
  return namespaceOf(pid, "mnt") === namespaceOf("self", "mnt") ? found.map((path) => findBinary(path, "/")) : found;
}

/** The files by that name that the scope's processes run. For a narrow scope that runs none, those that it would. */
function filesOfScope(name: string, own: string | undefined, scope: Query["scope"]): string[] {
  const isPath = name.includes("/");
  if (isPath && (!isNarrow(scope) || !name.startsWith("/") || name.startsWith("/proc/"))) return [];
  const pids = processesIn(scope);
  const names = own === undefined ? [name] : [name, basename(own)];
  const isWanted = (path: string): boolean =>
    isPath ? path === name || path === own : isNamesake(names, basename(path));
  const running = filesAmong(codeRunBy(pids).filter(({ path }) => isWanted(path))).map(({ path }) => path);
  const [first] = pids;
  return running.length > 0 || !isNarrow(scope) || first === undefined
    ? running
    : (ifReadable(() => filesInRootOf(first, name)) ?? []);
}

/** The distinct files that a probe's name means for this target: at least one. */
export function findBinaries(name: string, { directory, program, scope }: Target): [string, ...string[]] {
  if (program !== undefined) return [fileOfProgram(name, program, directory) ?? findBinary(name, directory)];
  const own = ifReadable(() => findBinary(name, directory));
  const theirs = scope ? filesOfScope(name, own, scope) : [];
  // Any process may start in a wide scope, and a path means the file that it names here, whatever else it means.
  const isWide = !scope || !isNarrow(scope);
  const all = own !== undefined && (isWide || name.includes("/")) ? [own, ...theirs] : theirs;
  const identities = all.map(identityAt);
  const [first, ...more] = all.filter((_, i) => identities[i] && identities.indexOf(identities[i]) === i);
  return [first ?? own ?? findBinary(name, directory), ...more];
}
