import type { Caveat } from "../../../counting/caveats.ts";
import type { RecordSize } from "../../../counting/sampler.ts";
import type { StackProfile } from "../../../output/stacks/call-tree.ts";
import type { SourcePlace } from "../../../symbols/dwarf/source-lines.ts";

export interface AnalysisRequest {
  path: string;
  /** Worked out from the files when left out. */
  recordSize?: RecordSize;
  /** A file of kernel symbols, to use in place of any others. */
  kernelSymbols?: string;
  /** Which samples to keep. `event` is a name or a counter's number. */
  filter: { kernelOnly?: boolean; pid?: number; event?: string };
  /** What does not set rows apart; `offset` is the place within a function. */
  ignore: { cpu?: boolean; lwp?: boolean; pid?: boolean; offset?: boolean };
  wants: { rows: boolean; stacks: boolean; lines?: boolean };
  /** Called now and then, with the part of the file that is done. */
  onProgress?(fraction: number): void;
}

export interface ProfileRow {
  samples: number;
  /** By counter, from 0 to the highest that fired. */
  samplesByEvent: number[];
  pid: number;
  lwp: number;
  cpu: number;
  kernel: boolean;
  address: bigint;
  /** Undefined where the address has no name. */
  name: string | undefined;
  /** From the start of the function. */
  offset: number;
  /** A path, or a label such as `[kernel]`. */
  object: string;
  /** With lines, where they are known: the innermost. */
  place?: SourcePlace;
}

export interface Analysis {
  path: string;
  /** Null when nothing but the sample file is known, and it is empty. */
  recordSize: number | null;
  /** Null for a file without metadata. */
  backend: string | null;
  /** How many samples passed the filter. */
  samples: number;
  /** By counter, as far as they are known. */
  eventNames: string[];
  /** The length of each row's `samplesByEvent`. */
  counters: number;
  rowCount: number;
  /** The `limit` rows with the most samples, most first. */
  rows(limit: number): IterableIterator<ProfileRow>;
  /** Whether the profile was taken with `-g`. */
  hasStacks: boolean;
  stacks: StackProfile;
  caveats: Caveat[];
}
