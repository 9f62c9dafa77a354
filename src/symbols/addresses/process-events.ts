import type { Hex } from "./function-table.ts";
import { identify, isFilePath, type FileIdentity } from "./mapped-file.ts";

/** An executable mapping. */
export interface Mapping {
  pid: number;
  start: bigint;
  length: bigint;
  /** In the file. */
  offset: bigint;
  /** As the kernel gives it: `//anon` or empty for anonymous memory, `[vdso]`. */
  path: Buffer | string;
  /** In hexadecimal. When left out, the file is asked. */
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

/** What a recorder reports, in time order with the samples. */
export interface ProcessEvents {
  mapping(mapping: Mapping): void;
  /** A new process, which has its parent's mappings and name. A new thread needs no call. */
  fork(pid: number, parentPid: number): void;
  /** The process has lost every mapping. */
  exec(pid: number): void;
}

export function mappingRecord({ pid, start, length, offset, path: rawPath, buildId }: Mapping): MappingRecord {
  const path = rawPath.toString();
  const identity = buildId ? { build_id: buildId } : isFilePath(path) ? identify(path, pid) : {};
  const hex = (value: bigint): string => value.toString(16);
  return { type: "mapping", pid, start: hex(start), length: hex(length), offset: hex(offset), path, ...identity };
}
