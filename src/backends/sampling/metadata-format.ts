/** The file beside a sample file: JSON Lines, only ever appended to. docs/reference/profile-files.md describes it. */
import type { Caveat } from "../../counting/caveats.ts";
import type { RecordSize } from "../../counting/sampler.ts";
import type { Hex } from "../../symbols/addresses/function-table.ts";
import type { FileIdentity, MappingRecord } from "../../symbols/addresses/mapped-file.ts";

export const METADATA_VERSION = 1;

/** Stack ids are reused, so that neither writer nor reader holds more than this many stacks. */
export const STACK_IDS = 65536;
export const MAX_STACK_DEPTH = 2048;

export const metadataPath = (samplePath: string): string => `${samplePath}.meta`;

export interface HeaderRecord {
  type: "hitctl-profile";
  version: number;
  backend: string;
  record_size: RecordSize;
  stacks: boolean;
  /** Set where the stacks were unwound by their tables, and so say if they are cut. */
  unwound?: true;
  /** The kernel's addresses stay the same for as long as the boot id does. */
  boot_id: string | null;
  events: { name: string; user: boolean; kernel: boolean; period: string | null }[];
}

export interface EndRecord {
  type: "end";
  samples: number;
  statistics: Record<string, string>;
  caveats: Caveat[];
}

export type SavedFunction = [start: Hex, size: number, name: string];
export type SavedLine = [offset: Hex, places: [file: string, line: number, inlined: string | null][]];

/** Some of the names in one mapped file, by their offsets in it. */
export interface NamesRecord extends FileIdentity {
  type: "names";
  path: string;
  functions: SavedFunction[];
  lines: SavedLine[];
}

/** In the order in which things happened: each applies to the samples that later `samples` records stand for. */
export type MetadataRecord =
  | HeaderRecord
  | MappingRecord
  | { type: "fork"; pid: number; parent: number }
  | { type: "exec"; pid: number }
  | { type: "comm"; pid: number; tid: number; name: string }
  | { type: "stack"; id: number; kernel: number; callers: Hex[]; truncated?: true }
  | { type: "samples"; count: number; first: Hex; stacks?: number[] }
  | { type: "symbols"; pid: number | null; functions: SavedFunction[] }
  | NamesRecord
  | EndRecord;
