/** What keeps noise from failing a gate. Flags, a budget and a baseline may each give some. */
import type { Key } from "../../counting/counter.ts";
import { hasWildcard } from "../../query/glob.ts";
import { probeForms } from "../../query/probe.ts";
import { NO_TOLERANCE, type Tolerance } from "./amounts.ts";
import { globsOf, keyMatcher } from "./key-globs.ts";
import type { KeyGlob } from "./limits.ts";
import type { Rewrite } from "./rewrite.ts";

export interface KeyTolerance extends KeyGlob {
  amount: Tolerance;
}

export interface NoiseRules {
  /** Where two globs are equally specific, the later one wins. */
  tolerances: KeyTolerance[];
  ignores: KeyGlob[];
  /** In the order in which they apply. */
  rewrites: Rewrite[];
}

export const NO_RULES: NoiseRules = { tolerances: [], ignores: [], rewrites: [] };

const firstOfEach = <T>(items: readonly T[], textOf: (item: T) => string): T[] =>
  items.filter((item, i) => items.findIndex((other) => textOf(other) === textOf(item)) === i);

/** A rewrite that several give is applied once, since its text may match its pattern again. */
export const joinRules = (...all: readonly NoiseRules[]): NoiseRules => ({
  tolerances: all.flatMap(({ tolerances }) => tolerances),
  ignores: firstOfEach(
    all.flatMap(({ ignores }) => ignores),
    ({ glob }) => glob,
  ),
  rewrites: firstOfEach(
    all.flatMap(({ rewrites }) => rewrites),
    ({ text }) => text,
  ),
});

const eventStart = new RegExp(`^\\s*(?:@\\w+\\s*$|(?:${Object.keys(probeForms).join("|")}):)`);

/** Commas part the values of one key, unless each part is an event or a group: then they part globs, as in -e. */
export function splitIgnores(text: string): string[] {
  const parts = text.split(",");
  return parts.every((part) => eventStart.test(part)) ? parts.map((part) => part.trim()) : [text];
}

export const ignoredBy = (ignores: readonly KeyGlob[]): ((key: Key) => boolean) =>
  ignores.length === 0 ? () => false : keyMatcher({ glob: "", alternatives: ignores.flatMap(globsOf) });

/** A whole key comes before a group, and a group before the glob with the most plain characters. */
function specificity(tolerance: KeyGlob): number {
  const { glob } = tolerance;
  if (globsOf(tolerance).length > 1) return Number.MAX_SAFE_INTEGER - 1;
  return hasWildcard(glob) ? glob.replace(/(?<!\\)[*?]/g, "").length : Number.MAX_SAFE_INTEGER;
}

export function toleranceFinder(tolerances: readonly KeyTolerance[]): (key: Key) => Tolerance {
  const ranked = tolerances
    .toSorted((a, b) => specificity(a) - specificity(b))
    .map((tolerance) => ({ matches: keyMatcher(tolerance), amount: tolerance.amount }));
  return (key) => ranked.findLast(({ matches }) => matches(key))?.amount ?? NO_TOLERANCE;
}
