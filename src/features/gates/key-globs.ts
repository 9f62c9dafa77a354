/** Which keys and rows the glob of a limit, tolerance or ignore is about. */
import type { Key, Row } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import { domainOf, isPartial, keyText } from "../../counting/selection.ts";
import { ANY_TEXT, GlobWalker } from "../../query/glob-walker.ts";
import { anyGlobMatcher, hasWildcard } from "../../query/glob.ts";
import type { KeyGlob } from "./limits.ts";

type Globs = Omit<KeyGlob, "origin">;

export const globsOf = ({ glob, alternatives = [glob] }: Globs): readonly string[] => alternatives;

/** The part of a glob that stands for the event. */
export const eventIn = (glob: string, by: readonly string[]): string =>
  (by.length === 1 ? [glob] : glob.split(","))[by.indexOf("event")] ?? "";

export function keyMatcher(globs: Globs): (key: Key) => boolean {
  const matches = anyGlobMatcher(globsOf(globs));
  return (key) => matches(keyText(key));
}

/**
 * Tests whether a key might match `glob` if it had been read whole. With `namesUnknown`, the tracer has put calls that
 * do have names under `unknown`.
 */
function undecidedBy(glob: string): (key: Key, namesUnknown: boolean) => boolean {
  const walker = new GlobWalker(glob);
  return (key, namesUnknown) => {
    const values = Object.values(key);
    const kind = namesUnknown ? /^syscall(?:-exit)?:(?=unknown$)/.exec(String(key.event))?.[0] : undefined;
    if (kind === undefined && !values.some(isPartial)) return false;
    // An event that a limit spells out is probed by that name, so its hits are never among the nameless.
    if (key.event === null && !hasWildcard(glob.split(",")[Object.keys(key).indexOf("event")] ?? glob)) return false;
    return walker.meets(values.map((value) => (kind && value === key.event ? [[kind, ANY_TEXT]] : domainOf(value))));
  };
}

export type JudgedRun = Pick<CountResult, "rows" | "caveats">;

export interface Matches {
  matching: Row[];
  /** Their keys were unreadable, cut or unnamed, and might have matched. */
  doubtful: Row[];
}

/** Rows that are 0 are left out. */
export function rowMatcher(globs: Globs): (run: JudgedRun) => Matches {
  const [matches, doubts] = [keyMatcher(globs), globsOf(globs).map(undecidedBy)];
  return ({ rows, caveats }) => {
    const namesUnknown = caveats.some(({ code }) => code === "names_unknown");
    const found: Matches = { matching: [], doubtful: [] };
    for (const row of rows) {
      const { key = {}, value } = row;
      if (value === 0n) continue;
      if (matches(key)) found.matching.push(row);
      else if (doubts.some((mayMatch) => mayMatch(key, namesUnknown))) found.doubtful.push(row);
    }
    return found;
  };
}
