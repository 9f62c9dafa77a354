/** From a process's executable mapping to the very file that it maps. */
import { statSync, type Stats } from "node:fs";
import { ifReadable, InputFile } from "../input-file.ts";
import { CodeFile } from "./code-file.ts";
import { addressOf, type Hex } from "./function-table.ts";
import { VDSO } from "../../abi/linux.ts";
import { descriptorLimit } from "../../sys/proc.ts";
import { ownVdso } from "./vdso.ts";

/** What tells a file from another build of it. */
export interface FileIdentity {
  build_id?: string;
  /** Size and time of last change, for a file with no build id. */
  stamp?: string;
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
  /** The kernel gives one of these. The build id is in hexadecimal. */
  buildId?: string;
  inode?: bigint;
  /** Beside the inode, in any spelling. */
  device?: string;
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

/** False for `//anon`, `[vdso]` or the like. */
export const isFilePath = (path: string): boolean => /^\/(?!\/|dev\/zero|anon_hugepage)/.test(path);

/** A 32-bit process has another vdso, and maps it low. */
export const isOwnVdso = (path: string, start: bigint | number): boolean => path === VDSO && start >= 2 ** 32;

export const pathOf = ({ path }: Pick<Mapping, "path">): string => path.toString().replace(/ \(deleted\)$/, "");

const stampOf = ({ size, mtimeMs }: Stats): string => `${size}@${mtimeMs}`;

/**
 * The paths that may lead to a mapped file. While its process lives, /proc reaches into its container, and to a file
 * that has been deleted: to any for root, and to the program itself for its owner.
 */
export const placesOf = (pid: number, path: string, start: bigint | number, end: bigint | number): string[] => [
  `/proc/${pid}/map_files/${start.toString(16)}-${end.toString(16)}`,
  `/proc/${pid}/root${path}`,
  path,
  `/proc/${pid}/exe`,
];

/** Mapped files are held open, and there may be any number of them. The rest of hitctl must not run out of descriptors. */
const SPARE_DESCRIPTORS = 16;
let highestToHold: number | undefined;

/** Opening a device may do something, so only a plain file is opened. */
export const openPlain = (place: string): InputFile | undefined =>
  ifReadable(() => {
    highestToHold ??= descriptorLimit() - 1 - SPARE_DESCRIPTORS;
    const input = statSync(place).isFile() ? new InputFile(place) : undefined;
    if (!input || input.fd <= highestToHold) return input;
    input.close();
    return undefined;
  });

type Candidate = { file: CodeFile; input: InputFile };

function openFirst(
  places: string[],
  path: string,
  pid: number,
  fits: (one: Candidate) => boolean,
): Candidate | undefined {
  for (const place of places) {
    const input = openPlain(place);
    const candidate = input && { input, file: new CodeFile(path, input, `/proc/${pid}/root`) };
    if (candidate && fits(candidate)) return candidate;
    input?.close();
  }
  return undefined;
}

function identityIn({ file, input }: Candidate): FileIdentity {
  const buildId = file.buildId();
  return buildId ? { build_id: buildId } : file.isElf ? { stamp: stampOf(input.status) } : {};
}

/** The file of a mapping that the kernel has just told of, and its identity. An overlay may add bits to an inode's number. */
export function openMapping(mapping: Mapping): { file?: CodeFile; identity: FileIdentity } {
  const { pid, start, length, buildId, inode = 0n } = mapping;
  const path = pathOf(mapping);
  if (!isFilePath(path)) return { file: isOwnVdso(path, start) ? ownVdso() : undefined, identity: {} };
  const found = openFirst(placesOf(pid, path, start, start + length), path, pid, ({ file, input }) =>
    buildId ? file.buildId() === buildId : BigInt.asUintN(32, input.inode ^ inode) === 0n,
  );
  return { file: found?.file, identity: found ? identityIn(found) : { build_id: buildId } };
}

export function identityOf(mapping: Mapping): FileIdentity {
  if (mapping.buildId || !isFilePath(pathOf(mapping))) return { build_id: mapping.buildId };
  const { file, identity } = openMapping(mapping);
  file?.close();
  return identity;
}

/** The very build that a record names, or why it cannot be had. */
export function openRecorded(record: MappingRecord): CodeFile | "changed" | "unreadable" {
  const { pid, path, build_id: buildId, stamp } = record;
  const [start, isKnown] = [addressOf(record.start), (buildId ?? stamp) !== undefined];
  const all = placesOf(pid, path, start, start + addressOf(record.length));
  // The pid may be another process's by now, which matters only where the file cannot be told from another.
  const places = isKnown ? all : all.filter((place) => place.endsWith(path));
  let problem: "changed" | "unreadable" = "unreadable";
  const found = openFirst(places, path, pid, ({ file, input }) => {
    if (file.isElf && input.path.endsWith(path)) problem = "changed";
    return file.isElf && (buildId ? file.buildId() === buildId : !isKnown || stampOf(input.status) === stamp);
  });
  return found?.file ?? problem;
}

export function mappingRecord(mapping: Mapping, identity: FileIdentity): MappingRecord {
  const [start = "", length = "", offset = ""] = [mapping.start, mapping.length, mapping.offset].map((value) =>
    value.toString(16),
  );
  return { type: "mapping", pid: mapping.pid, start, length, offset, path: pathOf(mapping), ...identity };
}
