import { statSync } from "node:fs";
import { withElf } from "../elf.ts";
import { buildIdOf } from "../elf-tables.ts";
import { ifReadable } from "../input-file.ts";
import { FileFunctions } from "./file-functions.ts";

/** What tells a file from another build of it. */
export interface FileIdentity {
  build_id?: string;
  /** Size and time of last change, for a file with no build id. */
  stamp?: string;
}

/** Not `//anon`, `[vdso]` or the like. */
export const isFilePath = (path: string): boolean => /^\/(?!\/|memfd:|dev\/zero|anon_hugepage)/.test(path);

/** While a process lives, its own root folder reaches into its container. */
const placesOf = (path: string, pid: number): string[] => [path, `/proc/${pid}/root${path}`];

function stampOf(path: string): string {
  const { size, mtimeMs } = statSync(path);
  return `${size}@${mtimeMs}`;
}

/** Empty if the file cannot be read. */
export function identify(path: string, pid: number): FileIdentity {
  for (const place of placesOf(path, pid).reverse()) {
    const identity = ifReadable((): FileIdentity => {
      const buildId = withElf(place, buildIdOf);
      return buildId ? { build_id: buildId } : { stamp: stampOf(place) };
    });
    if (identity) return identity;
  }
  return {};
}

/** The functions of the very build that was mapped, or why there are none. */
export function mappedFunctions(
  path: string,
  pid: number,
  identity: FileIdentity,
): FileFunctions | "changed" | "unreadable" {
  let problem: "changed" | "unreadable" = "unreadable";
  for (const place of placesOf(path, pid)) {
    const found = ifReadable(() =>
      withElf(place, (elf) => {
        const { build_id: buildId, stamp } = identity;
        const isSame = buildId ? buildIdOf(elf) === buildId : stamp === undefined || stampOf(place) === stamp;
        return isSame ? new FileFunctions(elf) : "changed";
      }),
    );
    if (found instanceof FileFunctions) return found;
    problem = found ?? problem;
  }
  return problem;
}
