import type { Place } from "../../../counting/counter.ts";
import { type Caveat, distinctCaveats } from "../../../counting/caveats.ts";
import { type ProbedFile, changedFileCaveats } from "../../../symbols/probed-file.ts";
import { type PinHome, homeOf } from "./pins.ts";
import type { ControlMap } from "../maps/control-map.ts";
import type { WatchRecord } from "../watch/doubts.ts";
import type { FoundInFiles } from "../probes/hook.ts";

/** Only an object with `--stats` or stacks is written in format 2, so the first release can still read every other. */
export const METADATA_FORMAT = 2;

/** What is needed to read an object's maps, and is not in them. Its format covers the maps' layouts too. */
export interface PinMetadata {
  format: 1 | typeof METADATA_FORMAT;
  /** The width of each column of a key or a record. */
  widths: number[];
  labels: string[];
  /** The number of each rule's enable flag, by token. `lastGate` is the number that was given out last. */
  gates: Record<string, number>;
  lastGate: number;
  /** A detached rule's caveats lose their token, and stay until the counts are reset. */
  caveats: (Caveat & { token?: string })[];
  files: (ProbedFile & { token: string })[];
  /** Under --coalesce-hits, by token: what a rule's user probes meant when it was attached. */
  found: Record<string, string>;
  /** By token: the keys that a rule is known to count under. The first release did not keep them. */
  knownKeys?: Record<string, string>;
  /** By token, for the rules with user probes. Those of the first release have no watch. */
  watches?: Record<string, WatchRecord>;
  home?: PinHome;
  /** Set once it has the maps for stacks. */
  stacks?: true;
}

export const newMetadata = (widths: number[], control: ControlMap): PinMetadata => ({
  format: 1,
  home: homeOf(control.map),
  widths,
  labels: [],
  gates: {},
  lastGate: -1,
  caveats: [],
  files: [],
  found: {},
});

/** The caveats that hold for every result of an object. */
export const standingCaveats = ({ caveats, files }: Pick<PinMetadata, "caveats" | "files">): Caveat[] =>
  distinctCaveats([...caveats, ...changedFileCaveats(files)]).map(({ code, message }) => ({ code, message }));

export function isMetadata(value: Partial<PinMetadata> | null): value is PinMetadata {
  const isWidth = (width: unknown): boolean => Number.isInteger(width) && Number(width) > 0;
  return (
    (value?.format === 1 || value?.format === METADATA_FORMAT) &&
    [value.widths, value.labels, value.caveats, value.files].every(Array.isArray) &&
    value.widths?.every(isWidth) === true &&
    [value.gates, value.found].every((record) => record instanceof Object) &&
    Number.isInteger(value.lastGate)
  );
}

/** For the members of the metadata that hold bigints, and that few commands need. */
export const encodeMember = (member: FoundInFiles | Place[]): string =>
  JSON.stringify(member, (_, value: unknown) => (typeof value === "bigint" ? { bigint: `${value}` } : value));
