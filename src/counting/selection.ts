/** Which cells `--index` and `--key` select. */
import { CUT_MARK, plural } from "../common/text.ts";
import { anyGlobMatcher } from "../query/glob.ts";
import { ANY_TEXT, GlobWalker, type Domain } from "../query/glob-walker.ts";
import { isStack, NO_ROOM, NO_TABLE_YET, stackText, TRUNCATED } from "../query/stack.ts";
import { expandGroup } from "../query/syscall-groups.ts";
import { flattened, type Value } from "../query/value.ts";
import type { Caveat } from "./caveats.ts";
import type { Key, Place, Selection } from "./counter.ts";

/** What globs match: a key's values joined by commas. */
export const keyText = (key: Key): string => Object.values(key).map(flattened).map(String).join(",");

export const isWhole = ({ index, keyGlob }: Selection): boolean => index === undefined && keyGlob === undefined;

/** A whole string has its backslashes doubled, so the mark counts only where its backslash is single. */
const isCut = (value: Value): value is string =>
  typeof value === "string" && value.endsWith(CUT_MARK) && value.replaceAll("\\\\", "").endsWith(CUT_MARK);

const isMark = (value: Value | undefined): boolean =>
  value === TRUNCATED || value === NO_ROOM || value === NO_TABLE_YET;

/** What the value may have been, had it been read whole. */
export function domainOf(value: Value): Domain {
  if (!isPartial(value)) return [[String(flattened(value))]];
  if (isStack(value)) return [[stackText(value.filter((frame) => !isMark(frame))), ANY_TEXT]];
  if (!isCut(value)) return [[ANY_TEXT]];
  // The cut may have split a character.
  return [[value.slice(0, -CUT_MARK.length).replace(/(?:\\x[\da-f]{2}){1,3}$/, ""), ANY_TEXT]];
}

export const isPartial = (value: Value): boolean =>
  value === null || isCut(value) || isMark(isStack(value) ? value.at(-1) : value);

/** Tests places against a selection, and notes the keys that it turns away but might have taken, were they whole. */
export class Selector {
  private globs: string[] = [];
  private matches: ((text: string) => boolean) | undefined;
  private walkers: GlobWalker[] | undefined;
  private undecided = 0;

  constructor(private readonly selection: Selection) {}

  has(place: Place): boolean {
    const { index, keyGlob } = this.selection;
    if ("index" in place) return index?.every((at, i) => at === place.index[i]) ?? true;
    if (keyGlob === undefined) return true;
    this.matches ??= anyGlobMatcher((this.globs = expandGroup(keyGlob, Object.keys(place.key))));
    if (this.matches(keyText(place.key))) return true;
    const values = Object.values(place.key);
    if (!values.some(isPartial)) return false;
    this.walkers ??= this.globs.map((glob) => new GlobWalker(glob));
    if (this.walkers.some((walker) => walker.meets(values.map(domainOf)))) this.undecided++;
    return false;
  }

  /** About the places that it has tested. */
  caveats(): Caveat[] {
    if (this.undecided === 0) return [];
    const keys = `${plural(this.undecided, "cut or unreadable key")} may match ${this.selection.keyGlob} too`;
    return [{ code: "keys_undecided", message: `${keys}; read without --key to see every key` }];
  }
}
