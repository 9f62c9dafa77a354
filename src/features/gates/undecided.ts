/** Keys that a glob does not match as they are, but might if they had been read whole. */
import type { Key } from "../../counting/counter.ts";
import { hasWildcard } from "../../query/glob.ts";
import { ANY_TEXT, GlobWalker } from "../../query/glob-walker.ts";
import { isPartial, domainOf } from "../../counting/selection.ts";

/** With `namesUnknown`, the tracer has put calls that do have names under `unknown`. */
export function undecidedBy(glob: string): (key: Key, namesUnknown: boolean) => boolean {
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
