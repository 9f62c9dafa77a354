import type { Place } from "../../counting/counter.ts";
import { type Caveat, distinctCaveats } from "../../counting/caveats.ts";
import { type ProbedFile, changedFileCaveats } from "../../symbols/probed-file.ts";
import { type PinHome, homeOf } from "./pins.ts";
import { Status } from "./status.ts";
import type { FoundInFiles } from "./probes/hook.ts";

export const LEDGER_FORMAT = 1;

/** What is needed to read an object's maps, and is not in them. Its format covers the maps' layouts too. */
export interface Ledger {
  format: typeof LEDGER_FORMAT;
  /** Of the columns of its keys or records. */
  widths: number[];
  labels: string[];
  /** The gate of each rule, by token. */
  gates: Record<string, number>;
  lastGate: number;
  /** With no token once their rule is detached: they hold for its counts until those are reset. */
  caveats: (Caveat & { token?: string })[];
  files: (ProbedFile & { token: string })[];
  /** Under --coalesce-hits, by token: what a rule's user probes meant when it was attached. */
  found: Record<string, string>;
  /** By token: the keys that a rule is known to count under. The first release did not keep them. */
  knownKeys?: Record<string, string>;
  home?: PinHome;
}

export const newLedger = (widths: number[], status: Status): Ledger => ({
  format: LEDGER_FORMAT,
  home: homeOf(status.map),
  widths,
  labels: [],
  gates: {},
  lastGate: -1,
  caveats: [],
  files: [],
  found: {},
});

/** The caveats that hold for every result of an object. */
export const standingCaveats = ({ caveats, files }: Pick<Ledger, "caveats" | "files">): Caveat[] =>
  distinctCaveats([...caveats, ...changedFileCaveats(files)]).map(({ code, message }) => ({ code, message }));

export function isLedger(value: Partial<Ledger> | null): value is Ledger {
  const isWidth = (width: unknown): boolean => Number.isInteger(width) && Number(width) > 0;
  return (
    value?.format === LEDGER_FORMAT &&
    [value.widths, value.labels, value.caveats, value.files].every(Array.isArray) &&
    value.widths?.every(isWidth) === true &&
    [value.gates, value.found].every((record) => record instanceof Object) &&
    Number.isInteger(value.lastGate)
  );
}

/** For the members of the metadata that hold bigints, and that few commands need. */
export const encodeMember = (member: FoundInFiles | Place[]): string =>
  JSON.stringify(member, (_, value: unknown) => (typeof value === "bigint" ? { bigint: `${value}` } : value));
