/** The files whose code processes have mapped. */
import { statSync, type BigIntStats } from "node:fs";
import { codeMappings, type CodeMapping } from "../sys/proc.ts";
import { ifReadable } from "./input-file.ts";

export interface RunningCode extends CodeMapping {
  pid: number;
  isDeleted: boolean;
}

const DELETED = / \(deleted\)$/;

/** Those of a process's mappings that have a file. */
export const codeAmong = <Mapping extends CodeMapping>(pid: number, all: Mapping[]): (RunningCode & Mapping)[] =>
  all
    .filter(({ path, inode }) => path.startsWith("/") && inode !== "0")
    .map((code) => ({ ...code, pid, path: code.path.replace(DELETED, ""), isDeleted: DELETED.test(code.path) }));

export const codeRunBy = (pids: readonly number[]): RunningCode[] =>
  pids.flatMap((pid) => codeAmong(pid, codeMappings(pid, "utf8")));

export const statusOf = (path: string): BigIntStats | undefined => ifReadable(() => statSync(path, { bigint: true }));

/** The device and inode of the file at `path`, if there is one. */
export function identityAt(path: string): string | undefined {
  const status = statusOf(path);
  return status && `${status.dev}:${status.ino}`;
}

/** The plainest path that opens the mapped file here, though it be a container's or deleted; undefined if none does. */
export function reach({
  pid,
  path,
  start,
  end,
  inode,
  isDeleted,
}: RunningCode): { path: string; identity: string } | undefined {
  const mapped = `/proc/${pid}/map_files/${start.toString(16)}-${end.toString(16)}`;
  const inRoot = `/proc/${pid}/root${path}`;
  // Only a privileged process may follow the links in map_files.
  const identity =
    identityAt(mapped) ?? (isDeleted || `${statusOf(inRoot)?.ino}` !== inode ? undefined : identityAt(inRoot));
  return identity === undefined
    ? undefined
    : { path: [path, inRoot].find((one) => identityAt(one) === identity) ?? mapped, identity };
}

/** Each file once. */
export function filesAmong(code: readonly RunningCode[]): { path: string; identity: string }[] {
  const files = code.flatMap((one) => reach(one) ?? []);
  // A path under /proc lasts only as long as its process, so any other is better.
  files.sort((a, b) => Number(b.path.startsWith("/proc/")) - Number(a.path.startsWith("/proc/")));
  return [...new Map(files.map((file) => [file.identity, file])).values()];
}
