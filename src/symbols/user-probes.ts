import { basename } from "node:path";
import { FileType, PF_W, PF_X, SegmentType } from "../abi/elf.ts";
import { HitctlError } from "../common/errors.ts";
import { listOf } from "../common/text.ts";
import { readUpTo } from "../sys/descriptor.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { dependenciesOf } from "./elf-tables.ts";
import { findBinaries, findBinary, type Target } from "./find-binary.ts";
import { rootedPath } from "./in-root.ts";
import { ifReadable } from "./input-file.ts";
import { runsHere } from "./libraries.ts";
import { isLibraryName } from "./library-name.ts";
import { isNarrow } from "../query/scope.ts";
import { processesIn } from "../targets/members.ts";
import { noSuchMarker, usdtSites } from "./usdt.ts";
import { noSuchFunction } from "./missing-function.ts";
import { functionSites } from "./user-functions.ts";
import type { FoundSites, SiteOptions, UserProbe, UserSite } from "./user-site.ts";

const MAX_MARKER_ARGUMENTS = 12;

export interface UserTarget extends FoundSites {
  /** Absolute, with no symbolic links but those under /proc that only the kernel can follow. */
  path: string;
  /** Of a library: the names of those that it needs. */
  needed?: string[];
  is32Bit?: true;
}

/** Where else debug files may be, for a file that the target shares with this machine and so has a plain path. */
function rootFor({ path: typed }: UserProbe, path: string, pid: number | undefined): string | undefined {
  if (rootedPath(path).root !== "/") return undefined;
  const { root } = rootedPath(typed);
  return root === "/" && pid !== undefined ? `/proc/${pid}/root` : root;
}

function sitesIn(elf: ElfFile, probe: UserProbe, options: SiteOptions): FoundSites {
  if (elf.header.type !== FileType.EXEC && elf.header.type !== FileType.DYN) {
    throw new HitctlError("BAD_BINARY", `${probe.path} is neither a program nor a shared library`, {
      hint: "name the file that it is linked into",
    });
  }
  if (!runsHere(elf)) {
    throw new HitctlError("BAD_BINARY", `${probe.path} was built for another kind of processor`, {
      hint: "use a file that was built for this machine",
    });
  }
  return probe.kind === "usdt" ? usdtSites(elf, probe, options.root) : functionSites(elf, probe, options);
}

/** The kernel accepts a probe in writable code, and then leaves it out of every process. */
function withWritableCode(elf: ElfFile, found: FoundSites): FoundSites {
  const writable = elf.segments.filter(({ type, flags }) => type === SegmentType.LOAD && flags & PF_W && flags & PF_X);
  const isIn = (at: number): boolean => writable.some(({ offset, filesz }) => at >= offset && at < offset + filesz);
  const names = found.sites.filter(({ offset }) => isIn(offset)).map(({ shortName }) => shortName);
  if (names.length === 0) return found;
  const message = `the kernel puts no probe on ${listOf(names)} in ${elf.path}, since its segment is writable`;
  return { ...found, caveats: [...(found.caveats ?? []), { code: "not_placed", message }] };
}

/** At least one site of the file at `path`, or an error that says why there is none. */
export const resolveInFile = (
  probe: UserProbe,
  path: string,
  { pid, cacheDirectory }: Pick<Target, "cacheDirectory"> & { pid?: number },
): UserTarget =>
  withElf(path, (elf) => {
    const root = rootFor(probe, path, pid);
    const { exports, ...found } = sitesIn(elf, probe, { root, cacheDirectory });
    if (found.sites.length === 0)
      throw probe.kind === "usdt" ? noSuchMarker(elf, probe) : noSuchFunction(elf, probe, root);
    const target: UserTarget = { path, ...withWritableCode(elf, found) };
    if (elf.bits === 32) target.is32Bit = true;
    // A program comes first in the loader's search, so nothing stands in for its functions.
    const isLibrary = elf.header.type === FileType.DYN && isLibraryName(basename(rootedPath(path).path));
    return isLibrary ? { ...target, exports, needed: dependenciesOf(elf).needed } : target;
  });

/** The sites in each file that the probe means for `target`. A file that has none is left out, unless all are such. */
export function resolveUserProbe(probe: UserProbe, target: Target): [UserTarget, ...UserTarget[]] {
  const paths = findBinaries(probe.path, target);
  const [pid] = target.scope && isNarrow(target.scope) ? processesIn(target.scope) : [];
  const [first, ...more] =
    paths.length > 1
      ? paths.flatMap((path) => ifReadable(() => resolveInFile(probe, path, { ...target, pid })) ?? [])
      : [];
  return [first ?? resolveInFile(probe, paths[0], { ...target, pid }), ...more];
}

const isScript = (name: string, directory: string): boolean =>
  ifReadable(() => readUpTo(findBinary(name, directory), 2).toString()) === "#!";

/** Whether the error is only that of a file which the command may yet run: a library, or a program behind a wrapper. */
export function mayComeLater(
  { path }: UserProbe,
  { program, directory }: Target,
  error: unknown,
): error is HitctlError {
  if (program === undefined || path.includes("/") || !(error instanceof HitctlError)) return false;
  return error.code === "NO_SUCH_FILE" ? isLibraryName(path) : error.code === "BAD_BINARY" && isScript(path, directory);
}

export const awaitingNotice = ({ path }: UserProbe, error: HitctlError): string =>
  `${error.message}; waiting for the command to run a ${path} that can be probed`;

/** Stands for the sites of a file that may come later: every function or marker has these values, or some of them. */
export function awaitedSite({ text, name, kind }: UserProbe): UserSite {
  const value = { size: 8, signed: false, location: { kind: "constant", value: 0n } } as const;
  const values = Array.from({ length: MAX_MARKER_ARGUMENTS }, () => value);
  const result = kind === "uretprobe" ? value : undefined;
  return { name: text, shortName: name, provider: kind, offset: 0, arguments: values, result };
}

/** The notices that no result repeats. */
export const plainNotices = ({ notices, caveats = [] }: FoundSites): string[] =>
  notices.filter((notice) => !caveats.some(({ message }) => message === notice));

/** For `list`: no site is not an error, and the only notice is why no match can be counted. A bad file still throws. */
export function listUserProbe(probe: UserProbe, target: Target): [UserTarget] {
  try {
    const [path] = findBinaries(probe.path, target);
    return [
      {
        path,
        sites: withElf(path, (elf) => sitesIn(elf, probe, { root: rootFor(probe, path, undefined), isListing: true }))
          .sites,
        notices: [],
      },
    ];
  } catch (error) {
    if (mayComeLater(probe, target, error)) return [{ path: probe.path, sites: [], notices: [] }];
    if (!(error instanceof HitctlError) || error.code !== "UNSUPPORTED") throw error;
    return [{ path: probe.path, sites: [], notices: [error.message] }];
  }
}
