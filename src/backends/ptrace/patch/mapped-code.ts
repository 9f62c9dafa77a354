/** From an executable mapping of a stopped thread to its file, and to the addresses that the file uses. */
import { PF_X, SegmentType } from "../../../abi/elf.ts";
import type { CodeRange } from "../../../symbols/code/call-frames.ts";
import type { ElfSegment } from "../../../symbols/elf.ts";
import { codeAmong, reach, statusOf, type RunningCode } from "../../../symbols/running-code.ts";
import { pageSize } from "../../../sys/memory-map.ts";
import type { MemoryMapping } from "../../../sys/proc.ts";

export type MappedCode = RunningCode & MemoryMapping;

/** Those that overlap `range`. */
export const codeIn = (tid: number, mappings: MemoryMapping[], { start, end }: CodeRange): MappedCode[] =>
  codeAmong(
    tid,
    mappings.filter((one) => one.permissions[2] === "x" && one.start < end && one.end > start),
  );

/** A change to any other would reach the file, or could be undone by the command. */
export const isPatchable = ({ permissions }: MappedCode): boolean => permissions === "r-xp";

export interface ReachedFile {
  path: string;
  /** Its device and inode. */
  identity: string;
  /** Another one once the file has been written to. */
  key: string;
}

export function fileAt(path: string): ReachedFile | undefined {
  const status = statusOf(path);
  const identity = `${status?.dev}:${status?.ino}`;
  return status && { path, identity, key: `${identity} ${status.size} ${status.mtimeNs}` };
}

/** Another user's file may be in reach only by its path, and a deleted one as the program or by the descriptor `fd`. */
export function fileOf(code: MappedCode, fd?: bigint): ReachedFile | undefined {
  const links = [code.path, `/proc/${code.pid}/exe`, `/proc/${code.pid}/fd/${fd}`];
  const path = reach(code)?.path ?? links.find((link) => `${statusOf(link)?.ino}` === code.inode);
  return path === undefined ? undefined : fileAt(path);
}

/** The file's addresses that the mapping holds. With `bias` added, they are the thread's. */
export function loadOf(segments: readonly ElfSegment[], code: MappedCode): (CodeRange & { bias: number }) | undefined {
  const [first, size] = [Number(code.offset), Number(code.end - code.start)];
  const held = segments.filter(
    ({ type, flags, offset, filesz }) =>
      type === SegmentType.LOAD && flags & PF_X && offset < first + size && first < offset + filesz,
  );
  // Two segments may share a page of the file.
  const segment = held.findLast(({ offset }) => offset - (offset % pageSize()) <= first) ?? held[0];
  if (!segment) return undefined;
  const address = Number(segment.vaddr);
  const bias = Number(code.start) - first - (address - segment.offset);
  const start = Math.max(address, Number(code.start) - bias);
  return { bias, start, end: Math.min(address + segment.filesz, Number(code.end) - bias) };
}
