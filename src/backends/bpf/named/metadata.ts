import type { Place } from "../../../counting/counter.ts";
import { type Caveat, distinctCaveats } from "../../../counting/caveats.ts";
import { type ProbedFile, changedFileCaveats } from "../../../symbols/probed-file.ts";
import { type PinHome, homeOf } from "./pins.ts";
import type { ControlMap } from "../maps/control-map.ts";
import type { WatchRecord } from "../watch/doubts.ts";
import type { FoundInFiles } from "../probes/hook.ts";

/** The first release wrote format 1. It knows no dispatcher, so an object takes format 2 once its programs change. */
export const METADATA_FORMAT = 2;

/** What is needed to read an object's maps, and is not in them. Its format covers the maps' layouts too. */
export interface PinMetadata {
  format: 1 | typeof METADATA_FORMAT;
  /** The width of each column of a key or a record. */
  widths: number[];
  labels: string[];
  /** By token, the enable flag of each rule whose probes are attached. `lastGate` is the number that was given out last. */
  gates: Record<string, number>;
  lastGate: number;
  /** A detached rule's caveats lose their token, and stay until the counts are reset. */
  caveats: (Caveat & { token?: string })[];
  files: (ProbedFile & { token: string })[];
  /** By token: what a rule's user probes meant when it was attached. The first release kept it for --coalesce-hits. */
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
  format: METADATA_FORMAT,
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

export const keptOf = <T>(byToken: Record<string, T>, isKept: (token: string) => boolean): Record<string, T> =>
  Object.fromEntries(Object.entries(byToken).filter(([token]) => isKept(token)));

/** What is still true of the counts of the other rules stays, as caveats without a token. */
export function forgetRules(metadata: PinMetadata, isKept: (token: string) => boolean): void {
  const stays = ({ token }: { token?: string }): boolean => token !== undefined && isKept(token);
  metadata.gates = keptOf(metadata.gates, isKept);
  metadata.found = keptOf(metadata.found, isKept);
  metadata.watches &&= keptOf(metadata.watches, isKept);
  metadata.knownKeys &&= keptOf(metadata.knownKeys, isKept);
  const detached = standingCaveats({
    caveats: metadata.caveats.filter((caveat) => !stays(caveat)),
    files: metadata.files.filter((file) => !stays(file)),
  });
  metadata.caveats = [...detached, ...metadata.caveats.filter(stays)];
  metadata.files = metadata.files.filter(stays);
}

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
