import { statSync } from "node:fs";
import { withElf } from "../elf.ts";
import { buildIdOf } from "../elf-tables.ts";
import { ifReadable } from "../input-file.ts";
import { FileFunctions } from "./file-functions.ts";
import type { Hex } from "./function-table.ts";

/** What tells a file from another build of it. */
export interface FileIdentity {
  build_id?: string;
  /** Size and time of last change, for a file with no build id. */
  stamp?: string;
}

/** False for `//anon`, `[vdso]` or the like. */
export const isFilePath = (path: string): boolean => /^\/(?!\/|memfd:|dev\/zero|anon_hugepage)/.test(path);

/** While a process lives, its own root directory reaches into its container. */
const placesOf = (path: string, pid: number): string[] => [path, `/proc/${pid}/root${path}`];

function stampOf(path: string): string {
  const { size, mtimeMs } = statSync(path);
  return `${size}@${mtimeMs}`;
}

/** Empty if the file cannot be read. */
function identify(path: string, pid: number): FileIdentity {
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
        return isSame ? new FileFunctions(elf, `/proc/${pid}/root`) : "changed";
      }),
    );
    if (found instanceof FileFunctions) return found;
    problem = found ?? problem;
  }
  return problem;
}

/** An executable mapping. */
export interface Mapping {
  pid: number;
  start: bigint;
  length: bigint;
  /** The offset in the file. */
  offset: bigint;
  /** As the kernel gives it: `//anon` or empty for anonymous memory, `[vdso]`. */
  path: Buffer | string;
  /** In hexadecimal. When left out, the build id is read from the file. */
  buildId?: string;
}

/** A mapping as a profile stores it. */
export type MappingRecord = {
  type: "mapping";
  pid: number;
  start: Hex;
  length: Hex;
  offset: Hex;
  path: string;
} & FileIdentity;

export function mappingRecord({ pid, start, length, offset, path: rawPath, buildId }: Mapping): MappingRecord {
  const path = rawPath.toString();
  const identity = buildId ? { build_id: buildId } : isFilePath(path) ? identify(path, pid) : {};
  const hex = (value: bigint): string => value.toString(16);
  return { type: "mapping", pid, start: hex(start), length: hex(length), offset: hex(offset), path, ...identity };
}
