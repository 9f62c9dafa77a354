/** The maps in which programs find their unwinding rules and keep their stacks. Pinned ones outlive a release. */
import { mapInfo } from "../../../abi/bpf.ts";
import { array, bytes, i16, i32, struct, u32, u64, u8 } from "../../../abi/layout.ts";
import { BpfMap } from "../../../sys/kernel/bpf.ts";
import { createRing, ringSizeFor } from "../../../sys/kernel/bpf-ring.ts";
import { WORD } from "../maps/rows.ts";
import { heldProcess } from "../watch/hold-code.ts";
import { seenFile } from "../watch/seen-files.ts";

/**
 * A stack is a chain of chunks, from its innermost frames to its root, so stacks share what they have in common. A
 * chunk's id is its slot plus 1, and a stack's is that of its first chunk. Unused words come first, and are 0.
 */
export const CHUNK_FRAMES = 7;
export const chunk = struct({ outer: u32, state: u32, frames: bytes(CHUNK_FRAMES * WORD) });
export const ChunkState = { FREE: 0, READY: 1, CLAIMED: 2 } as const;
export const StackId = { EMPTY: 0, UNREADABLE: 0x7ffffffe, NO_ROOM: 0x7fffffff } as const;

/**
 * The top byte of a frame's word says what it is. A file's has the file's id above its offset. A process comes before
 * each address in code with no file, and a mark ends a stack that is cut.
 */
export const FrameKind = { FILE: 0, JIT: 1, PROCESS: 2, MARK: 3, KERNEL: 0xff } as const;
export const KIND_SHIFT = 56;
export const Mark = { TRUNCATED: 0, NO_TABLE_YET: 1 } as const;

export const MAX_FILES = 4096;
/** These have no `fileKey`. Code that a JIT compiler wrote has no entry either. */
export const FileId = { JIT: 0, VDSO: 1, FIRST: 2 } as const;
export const fileKey = struct({ device: u64, inode: u64, size: u64, seconds: u64, nanoseconds: u64 });

/** A program notes a file as WANTED when it first meets it. Only user space sets the later states. */
export const FileState = { UNUSED: 0, WANTED: 1, LOADED: 2, JIT: 3 } as const;
export const fileEntry = struct({
  /** Its path, and the last process that was seen to run it without a table. */
  seen: seenFile,
  /** Of its mapping in that process. */
  start: u64,
  end: u64,
  state: u32,
  /** Of its table's tree; 0 if it has none. */
  levels: u32,
  /** The offset from which its code is the C library's. */
  libraryStart: u32,
});

/** A `Rule`. */
export const packedRule = struct({
  cfaOffset: i32,
  ...{ addend: i16, returnAt: i16, fpAt: i16, baseAt: i16 },
  ...{ kind: u8, flags: u8, cfaRegister: u8 },
});

/**
 * A file's table is a tree. A node has ascending offsets, and after those the largest number. In a leaf each has a rule,
 * and in any other node it is the first offset of a child. With the kernel's own header, a node just fits a page.
 */
export const [NODE_ROWS, NODE_OFFSETS, MAX_LEVELS] = [184, 256, 4];
export const node = struct({ offsets: array(u32, NODE_OFFSETS), rules: bytes(NODE_ROWS * packedRule.size) });
/** Leaves are at level 0. The children of the node with index i begin at i times `NODE_ROWS`. */
export const nodeKey = struct({ index: u32, level: i16, file: i16 });
/** The rules that were last found, by a hash of their frames. */
export const recentRule = struct({ check: u64, rule: packedRule });
export const RECENT_RULE_BITS = 12;
/** 256 MiB. */
const MAX_NODES = 65_536;

export const stackStatus = struct({
  /** How many files have been given an id. */
  files: u64,
  /** How many of a counter's keys have a stack. */
  keys: u64,
});

const SLOTS_PER_KEY = 8;
const SLOT_COUNTS = { min: 2 ** 14, max: 2 ** 22 };

const chunkSlots = (maxKeys: number): number =>
  Math.min(Math.max(2 ** Math.ceil(Math.log2(maxKeys * SLOTS_PER_KEY)), SLOT_COUNTS.min), SLOT_COUNTS.max);

const mappable = (name: string, valueSize: number, entries: number): BpfMap =>
  BpfMap.create({ type: "ARRAY", name, valueSize, entries, mmapable: true });

const creators = {
  status: () => mappable("stacks", stackStatus.size, 1),
  chunks: (maxKeys: number) => mappable("chunks", chunk.size, chunkSlots(maxKeys)),
  files: () => mappable("files", fileEntry.size, MAX_FILES),
  ids: () => BpfMap.create({ type: "HASH", name: "ids", keySize: fileKey.size, valueSize: WORD, entries: MAX_FILES }),
  nodes: () =>
    BpfMap.create({
      type: "HASH",
      name: "rules",
      keySize: WORD,
      valueSize: node.size,
      entries: MAX_NODES,
      grows: true,
    }),
  recent: () =>
    BpfMap.create({ type: "ARRAY", name: "recent", valueSize: recentRule.size << RECENT_RULE_BITS, entries: 1 }),
  /** A record says that a file is wanted, and with a pid that its process has been stopped. */
  news: () => createRing(ringSizeFor(1 << 16, heldProcess.size)),
};

export type StackMaps = Record<keyof typeof creators, BpfMap> & { slots: number };

/** `obtain` gives the map of that name, which it may have to create. */
export function stackMaps(maxKeys: number, obtain: (name: string, create: () => BpfMap) => BpfMap): StackMaps {
  const entries = Object.entries(creators).map(([name, create]) => [
    name,
    obtain(`stack-${name}`, () => create(maxKeys)),
  ]);
  const maps = Object.fromEntries(entries) as Record<keyof typeof creators, BpfMap>;
  return { ...maps, slots: maps.chunks.info(mapInfo).max_entries };
}
