/**
 * What is kept of a start: its time, then a row of values. An end copies the record to the beginning of its scratch area,
 * behind a word that says whether there was one, and puts the duration in place of the time.
 */
import { closedFields } from "../../../query/expression/call-facts.ts";
import type { Since } from "../../../query/since.ts";
import { RowLayout, STRING_WIDTH, WORD } from "../maps/rows.ts";
import type { Field, FieldSource } from "./hook.ts";

export const FOUND_TAG = 0;
export const RECORD = WORD;

export const durationSource: FieldSource = { in: "start", offset: RECORD, size: WORD, tag: FOUND_TAG };

export class StartRecord {
  /** Offsets in the record. */
  readonly values: { offset: number; width: number; tag: number }[];
  readonly size: number;

  constructor(widths: readonly number[]) {
    const row = new RowLayout(widths);
    this.values = row.columns.map(({ offset, width }, i) => ({ offset: WORD + offset, width, tag: WORD + i }));
    this.size = WORD + (widths.length > 0 ? row.size : 0);
  }

  sourceOf(place: number): FieldSource {
    const { offset, width, tag } = this.values[place] as StartRecord["values"][number];
    return { in: "start", offset: RECORD + offset, size: width, tag: RECORD + tag };
  }
}

/** How the hits of some hooks find their starts. The plans that have the same object share one table of starts. */
export interface Pairing {
  /** What a start and its end have in common: the thread, the stack frame of a call, or the values of `--match`. */
  by: "thread" | "frame" | "match";
  /** Undefined where the start is the entry of the call that returns. */
  since?: Since;
  /** The bytes of each value of `--match`. */
  keyWidths: number[];
  record: StartRecord;
}

const MAX_ARGUMENTS = 6;

export const entryRecord = new StartRecord(Array<number>(MAX_ARGUMENTS).fill(WORD));

/** For a close, whose entry keeps a value for each of `closedFields`. */
export const closedRecord = new StartRecord(closedFields.map(() => STRING_WIDTH));

/** A function's arguments as its return has them, given those at its entry. */
export const keptArguments = (args: readonly Field[]): Field[] =>
  args
    .slice(0, MAX_ARGUMENTS)
    .map((field, i) => ({ ...field, needsStart: true, source: entryRecord.sourceOf(i), atEntry: field }));
