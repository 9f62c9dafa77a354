/** Which sources of a failing key are the largest, or have grown most since the baseline. */
import { groupBy } from "../../../common/collections.ts";
import type { BackendName } from "../../../counting/backend.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import type { Key } from "../../../counting/counter.ts";
import { ascending } from "../../../counting/row-order.ts";
import type { Unit } from "../../../counting/units.ts";
import type { Signed } from "../../../output/json-members.ts";
import { fleetingRewrites } from "../fleeting-names.ts";
import { rewriter } from "../rewrite.ts";
import { LINE, MAX_SAVED_SOURCES, mergedSources, sourceIdentity, type Source, type Sources } from "./sources.ts";

export interface RankedSource extends Source {
  /** Its count in the baseline, if that was saved with `--explain`. Null if it may be among those that were too small to save. */
  baseline?: Signed | null;
}

/** A key that rose, or a limit's `glob`. `value` is its count in the run that found the sources. */
export type Explained = Sources<RankedSource> & { key?: Key; glob?: string; value: Signed };

export interface Explanation {
  /** Those of the run that found the sources. */
  backend?: BackendName;
  caveats: Caveat[];
  unit?: Unit;
  /** Why there are no sources, or why they may be off. */
  problem?: string;
  keys: Explained[];
}

const MAX_SHOWN = 5;
/** A source is shown if it has at least this part of the largest. */
const LEAST_PART = 20n;

/** The same for a source whose code has only moved, by an edit above it or by a new build. */
function shapeOf({ source, via = [], ...rest }: Source): string {
  const unplaced = (frame: string): string => frame.replace(LINE, "").replace(/\+0x[\da-f]+\]$/, "]");
  return sourceIdentity({ ...rest, source: unplaced(source), via: via.map(unplaced) });
}

/** In order of trust: lines move more often than counts agree by chance. */
const pairings: ((now: Source, before: Source) => boolean)[] = [
  (now, before) => now.value === before.value && sourceIdentity(now) === sourceIdentity(before),
  (now, before) => now.value === before.value,
  (now, before) => sourceIdentity(now) === sourceIdentity(before),
  (now, before) => now.value < 2n * before.value && before.value < 2n * now.value,
];

/** Finds each source's former self among those of the same shape. */
function formerSelves(now: readonly Source[], before: readonly Source[]): Map<Source, Source> {
  const [pairs, unpaired] = [new Map<Source, Source>(), groupBy(before, shapeOf)];
  for (const [shape, sources] of groupBy(now, shapeOf)) {
    const candidates = unpaired.get(shape) ?? [];
    for (const isSame of [...pairings, () => true]) {
      // The smallest go first, so that the one left over as new is the largest.
      for (const source of sources.filter((one) => !pairs.has(one)).reverse()) {
        const at = candidates.findIndex((candidate) => isSame(source, candidate));
        if (at >= 0) pairs.set(source, candidates.splice(at, 1)[0] as Source);
      }
    }
  }
  return pairs;
}

function leaders<T>(sources: readonly T[], sizeOf: (source: T) => bigint): T[] {
  const ranked = sources.filter((one) => sizeOf(one) > 0n).sort((a, b) => ascending(sizeOf(b), sizeOf(a)));
  return ranked.filter((one) => sizeOf(one) * LEAST_PART >= sizeOf(ranked[0] as T)).slice(0, MAX_SHOWN);
}

export type Ranking = "value" | "sum" | "max";

export const largest = (sources: readonly Source[], by: Ranking): RankedSource[] =>
  leaders(mergedSources(sources), (source) => source[by] ?? 0n);

/** `saved` has a list for each key of the baseline that is concerned. */
export function mostGrown(sources: readonly Source[], saved: readonly Source[][]): RankedSource[] {
  const now = mergedSources(sources);
  const former = formerSelves(now, mergedSources(saved.flat()));
  // A source that a full list lacks had at most as many hits as the last in that list.
  const unsaved = saved.reduce((sum, list) => sum + (list[MAX_SAVED_SOURCES - 1]?.value ?? 0n), 0n);
  const compared = now.map((one) => ({ ...one, baseline: former.get(one)?.value ?? (unsaved > 0n ? null : 0n) }));
  return leaders(compared, ({ value, baseline }) => value - (baseline ?? unsaved));
}

/** Temporary files have new names in each run, and would all seem to have grown from nothing. */
export function withSteadyNames(now: readonly Source[], saved: readonly Source[]): (paths: Source[]) => Source[] {
  const names = [now, saved].map((side) => side.map(({ source }) => source));
  const rewrites = fleetingRewrites(names).filter(({ text }) => /tmp|temp|\/proc\/|\/dev\/shm/i.test(text));
  const [was, is] = [new Set(names[1]), new Set(names[0])];
  const rewrite = rewriter(
    rewrites,
    names.flat().filter((name) => !was.has(name) || !is.has(name)),
  );
  return (paths) => paths.map((path) => ({ ...path, source: rewrite(path.source) }));
}
