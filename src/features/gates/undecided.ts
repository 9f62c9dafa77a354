/** Keys that a glob does not match as they are, but might if they had been read whole. */
import type { Key } from "../../counting/counter.ts";
import { hasWildcard } from "../../query/glob.ts";
import { CUT_MARK } from "../../common/text.ts";
import type { Value } from "../../query/value.ts";
import { ANY_TEXT, GlobWalker, type Domain } from "./glob-walker.ts";

/** A whole string has its backslashes doubled. */
const isCut = (value: Value): value is string =>
  typeof value === "string" && value.endsWith(CUT_MARK) && value.replaceAll("\\\\", "").endsWith(CUT_MARK);

function domainOf(value: Value): Domain {
  if (value === null) return [[ANY_TEXT]];
  if (!isCut(value)) return [[String(value)]];
  // The cut may have split a character.
  return [[value.slice(0, -CUT_MARK.length).replace(/(?:\\x[\da-f]{2}){1,3}$/, ""), ANY_TEXT]];
}

/** With `namesUnknown`, the tracer has put calls that do have names under `unknown`. */
export function undecidedBy(glob: string): (key: Key, namesUnknown: boolean) => boolean {
  const walker = new GlobWalker(glob);
  return (key, namesUnknown) => {
    const values = Object.values(key);
    const kind = namesUnknown ? /^syscall(?:-exit)?:(?=unknown$)/.exec(String(key.event))?.[0] : undefined;
    if (kind === undefined && !values.some((value) => value === null || isCut(value))) return false;
    // An event that a limit spells out is probed by that name, so its hits are never among the nameless.
    if (key.event === null && !hasWildcard(glob.split(",")[Object.keys(key).indexOf("event")] ?? glob)) return false;
    return walker.meets(values.map((value) => (kind && value === key.event ? [[kind, ANY_TEXT]] : domainOf(value))));
  };
}
