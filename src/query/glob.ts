/** A part of a glob: `*` is any run, `?` is any one, and a number is that very character or byte. */
export type GlobPart = "*" | "?" | number;

/** Whether `subject` matches; time is at most the product of the two lengths, whatever the glob. */
export function matchParts(parts: readonly GlobPart[], subject: ArrayLike<number>): boolean {
  let next = 0;
  let afterStar = -1;
  let starEnd = 0;
  for (let at = 0; at < subject.length;) {
    const part = parts[next];
    if (part === "*") {
      afterStar = ++next;
      starEnd = at;
    } else if (part === "?" || part === subject[at]) {
      next++;
      at++;
    } else if (afterStar < 0) {
      return false;
    } else {
      next = afterStar;
      at = ++starEnd;
    }
  }
  while (parts[next] === "*") next++;
  return next === parts.length;
}

function codePoints(text: string): number[] {
  const points: number[] = [];
  for (const character of text) points.push(character.codePointAt(0) ?? 0);
  return points;
}

export const hasWildcard = (glob: string): boolean => /[*?]/.test(glob);

/** A test for names and keys. `\*` and `\?` stand for those characters; all else stands for itself. */
export function globMatcher(glob: string): (text: string) => boolean {
  if (!hasWildcard(glob)) return (text) => text === glob;
  const prefix = glob.slice(0, glob.search(/[*?\\]/));
  if (glob === `${prefix}*`) return (text) => text.startsWith(prefix);
  const parts = (glob.match(/\\[*?]|./gsu) ?? []).map((piece): GlobPart => {
    if (piece === "*" || piece === "?") return piece;
    return codePoints(piece).at(-1) ?? 0;
  });
  return (text) => text.startsWith(prefix) && matchParts(parts, codePoints(text));
}

export function anyGlobMatcher(globs: readonly string[]): (text: string) => boolean {
  const [whole, matchers] = [
    new Set(globs.filter((glob) => !hasWildcard(glob))),
    globs.filter(hasWildcard).map(globMatcher),
  ];
  return (text) => whole.has(text) || matchers.some((matches) => matches(text));
}
