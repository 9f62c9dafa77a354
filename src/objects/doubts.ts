/** A doubt that one read of a named object has seen is kept in its record, since its evidence may not last. */
import { isDeepStrictEqual } from "node:util";
import { type Caveat, type CaveatCode, caveatCodes, distinctCaveats } from "../counting/caveats.ts";
import { type Doubted, hasCode, type RecordStore, type Stored } from "./state/records.ts";

/** These are about the moment or the selection of one read, or follow from numbers that last until a reset anyway. */
const ofOneRead: ReadonlySet<CaveatCode> = new Set([
  "calls_deferred",
  "keys_undecided",
  "cells_merged",
  "dropped",
  "unreadable",
  "unpaired",
  "overflow",
  "underflow",
] as const);

/** Keeps a record small, however many files or programs come and go. */
const MAX_PER_CODE = 16;

const isDoubt = ({ code }: Caveat): boolean => caveatCodes[code].inexact && !ofOneRead.has(code);

/** A message that carries a count is about the same thing as it grows, so the subject ends where the count begins. */
const subjectOf = ({ code, message }: Caveat): string => `${code} ${message.replace(/(?:^| )\d[\d,]* .*/s, "")}`;

/** Those of `caveats` whose subject `others` does not have. */
export function apartFrom(caveats: readonly Caveat[], others: readonly Caveat[]): Caveat[] {
  const subjects = new Set(others.map(subjectOf));
  return caveats.filter((caveat) => !subjects.has(subjectOf(caveat)));
}

/** The caveats of a read, and the doubts of earlier ones for which it found no evidence. */
export const withEarlierDoubts = (present: readonly Caveat[], earlier: readonly Caveat[] = []): Caveat[] =>
  distinctCaveats([...present, ...apartFrom(earlier, present)]);

export function doubtsAmong(caveats: readonly Caveat[]): Caveat[] {
  const counts = new Map<CaveatCode, number>();
  return caveats.filter(isDoubt).filter(({ code }) => {
    const count = (counts.get(code) ?? 0) + 1;
    counts.set(code, count);
    return count <= MAX_PER_CODE;
  });
}

/** Whether the record has just the doubts among `caveats`. */
export const isRemembered = ({ doubts = [] }: Doubted, caveats: readonly Caveat[]): boolean =>
  isDeepStrictEqual(doubtsAmong(caveats), doubts);

/** Needs the state lock held. Where the record cannot be written it stays as it is, and the read still has its result. */
export function putDoubts<T extends Doubted & { id: string; name: string }>(
  records: RecordStore<T>,
  stored: Stored<T>,
  caveats: readonly Caveat[],
): void {
  if (isRemembered(stored.object, caveats)) return;
  const doubts = doubtsAmong(caveats);
  try {
    records.put({ ...stored, object: { ...stored.object, doubts: doubts.length > 0 ? doubts : undefined } });
  } catch (error) {
    if (!hasCode(error, "IO_ERROR") && !hasCode(error, "PERMISSION_DENIED")) throw error;
  }
}
