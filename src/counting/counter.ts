import type { Caveat } from "./caveats.ts";
import type { Distribution } from "./statistics.ts";
import { parseQuery, type Query, type UstMode } from "../query/query.ts";
import type { Scope } from "../query/scope.ts";
import type { SinceText } from "../query/since.ts";
import type { Value } from "../query/value.ts";

/** What counters and notifiers share: which hits they are about. Probes and expressions are kept as typed. */
export interface EventRule extends SinceText {
  probes: string[];
  /** The directory that relative paths in `probes` start from. */
  directory: string;
  filter?: string;
  scope: Scope;
  /** An unsigned 64-bit number, in decimal. */
  token: string;
}

/** Sends hits to a counter's cells. Its token is unique within the counter. */
export interface Rule extends EventRule {
  /** One expression for each dimension of an indexed counter. */
  index?: string[];
  /** Only on a counter keyed by `event` alone; the key is then `{ name }`. */
  keyTemplate?: string;
  /** What a hit adds, in place of 1. */
  sum?: string;
  /** The `--ust-mode` that forces one way of counting. */
  ustMode?: UstMode;
}

export interface Dimension {
  size: number;
  underflow?: number;
  overflow?: number;
}

/** With `stats`, each key keeps statistics of that expression beside its number of hits. `lines` is a `Query`'s. */
export type KeyedShape = { kind: "keyed"; by: string[]; maxKeys: number; stats?: string; lines?: boolean };
export type IndexedShape = { kind: "indexed"; dimensions: Dimension[] };
export type Shape = KeyedShape | IndexedShape;

export const statsOf = (shape: Shape): string | undefined => (shape.kind === "keyed" ? shape.stats : undefined);

export const queryOf = (rule: Rule, shape: Shape): Query =>
  shape.kind === "keyed"
    ? parseQuery({ ...rule, stats: shape.stats, lines: shape.lines }, "key", shape.by)
    : parseQuery(rule, "index", rule.index ?? []);

/** A named counter, as stored: plain JSON. */
export interface Counter {
  /** Letters, digits and dashes; never used twice, even when a name is. */
  id: string;
  name: string;
  shape: Shape;
  bitness: 32 | 64;
  /** 0 is off. */
  globalSumStep: number;
  coalesceHits: boolean;
  enabled: boolean;
  rules: Rule[];
}

export interface Cell {
  value: bigint;
  overflow: boolean;
  underflow: boolean;
  /** Under `--stats`, the values of the cell's hits. Every row of such a result has it, even one with no hit. */
  stats?: Distribution;
}

/** Named by the counter's `by` expressions, in their order. */
export type Key = Record<string, Value>;

/** Which cell of a counter. */
export type Place = { key: Key } | { index: number[] };

/** Has `key` or `index`. */
export interface Row extends Cell {
  key?: Key;
  index?: number[];
  /** Only in a per-CPU reading; `GLOBAL_CPU` for the global value. */
  cpu?: number;
}

/** Rows that can be gone through more than once. There may be millions, so they need not all exist at one time. */
export type Rows<Wide extends Row = Row> = Iterable<Wide> & { readonly length: number };

/** Takes rows as they are read. A back end that is given one may push any of its rows there, in place of returning them. */
export interface RowSink {
  push(row: Row): void;
}

export const GLOBAL_CPU = -1;

/** Which cells; all of them when both are left out. */
export interface Selection {
  index?: number[];
  keyGlob?: string;
}

export interface ReadRequest extends Selection {
  /** A row for each possible CPU and the global value, in place of their aggregate. */
  perCpu: boolean;
  /** The one CPU that is wanted. The service leaves out the others; a back end with no such value refuses. */
  cpu?: number;
  /** Keep rows that are 0 and have no flag. */
  zeros: boolean;
  /** Give frames their lines, even if the counter was made without. */
  lines?: boolean;
  /** For one who reads again and again under `--stats`: asks for `recent`, and that it be kept for the next reading. */
  window?: { id: string; keptMs: number };
}

/** What a back end measured, in any order. The service adds the caveats that follow from the numbers and flags. */
export interface Reading {
  rows: Row[];
  /** The hits since the last reading with the same `window`. Left out if there was none, or it was not kept so long. */
  recent?: Row[];
  dropped: bigint;
  unreadable: bigint;
  /** Hits that needed their start and had none. They are in no row. Left out by a back end that pairs none. */
  unpaired?: bigint;
  caveats: Caveat[];
}

export interface Attached {
  /** How many events the probes matched, where the back end knows. */
  events?: number;
  /** Things for the user to know, one line each. */
  notices: string[];
}

/**
 * A back end's named counters. The service checks names, ranges and tokens first, and lets one change run at a time.
 * A call that fails changes nothing. One about an object that is gone fails with OBJECT_LOST, except `destroy`.
 */
export interface Counters {
  /** Makes the cells and attaches `counter.rules`, which `queries` were parsed from. */
  create(counter: Counter, queries: Query[]): Promise<Attached>;
  /** `counter.rules` already ends with `rule`, which `query` was parsed from. The holder's protocol sends both. */
  attach(counter: Counter, rule: Rule, query: Query): Promise<Attached>;
  /** Detaches the rules that `counter.rules` no longer has. */
  detach(counter: Counter): Promise<void>;
  /** Applies `counter.enabled`. */
  setEnabled(counter: Counter): Promise<void>;
  /** Fails with OBJECT_LOST if the counter is gone. Only needed where reading one key costs as much as reading all. */
  verify?(counter: Counter): Promise<void>;
  /** Fails with IN_USE if the counter lives on out of this process's reach, where it seems lost. */
  checkGone?(counter: Counter): void;
  /** The processes that the pids of a rule cover now, where the back end knows. */
  members?(counter: Counter, token: string): Promise<number[]>;
  /** The tokens of the rules that probe a file which has been replaced. */
  outdatedRules(counter: Counter): Promise<string[]>;
  read(counter: Counter, request: ReadRequest, sink?: RowSink): Promise<Reading>;
  /** An aggregate reading that `commitReset` takes away. Until then nothing is lost, should the output fail. */
  beginReset(counter: Counter, request: ReadRequest, sink?: RowSink): Promise<Reading>;
  /** Subtracts just what `beginReset` returned, with its flags; `dropped` and the like too, if all cells were selected. */
  commitReset(counter: Counter): Promise<void>;
  /** Adds to the global value. */
  add(counter: Counter, index: number[], amount: bigint): Promise<void>;
  destroy(counter: Counter): Promise<void>;
  /** After an interrupted change: removes every counter and rule that `counters` lacks, and applies `enabled`. */
  reconcile(counters: Counter[]): Promise<void>;
}
