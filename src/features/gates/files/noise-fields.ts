/** The fields for noise, which budgets and baselines share. */
import type { Entry, Fields } from "../../user-files/entry.ts";
import { parseTolerance } from "../amounts.ts";
import type { KeyGlob } from "../limits.ts";
import { splitIgnores, type KeyTolerance, type NoiseRules } from "../noise.ts";
import { parseRewrite, type Rewrite } from "../rewrite.ts";

export const noiseFields = ["tolerance", "ignore", "rewrite"] as const;

function tolerancesIn(entry: Entry | undefined): KeyTolerance[] {
  if (!entry) return [];
  const members: [string, Entry][] = entry.isScalar && !entry.isNull ? [["*", entry]] : [...entry.members()];
  return members.map(([glob, value]) => ({ glob, amount: value.parse(parseTolerance), origin: value.place }));
}

/** A block scalar has a rule on each line. */
const linesIn = (item: Entry): string[] =>
  item
    .exactText()
    .split(/\s*\n\s*/)
    .filter((line) => line !== "");

const ignoresIn = (entry: Entry | undefined): KeyGlob[] =>
  (entry?.items() ?? []).flatMap((item) =>
    linesIn(item)
      .flatMap(splitIgnores)
      .map((glob) => ({ glob, origin: item.place })),
  );

/** An item is `REGEX=TEXT`, as in the flag, or `REGEX: TEXT`. */
function rewritesIn(item: Entry): Rewrite[] {
  const read = (text: string, entry: Entry): Rewrite => ({
    ...entry.check(() => parseRewrite(text, "rewrite")),
    origin: entry.place,
  });
  if (item.isScalar) return linesIn(item).map((line) => read(line, item));
  return [...item.members()].map(([pattern, text]) =>
    read(`${pattern}=${text.exactText().replaceAll("=", "\\=")}`, text),
  );
}

export const rulesIn = ({ tolerance, ignore, rewrite }: Fields<(typeof noiseFields)[number]>): NoiseRules => ({
  tolerances: tolerancesIn(tolerance),
  ignores: ignoresIn(ignore),
  rewrites: (rewrite?.items() ?? []).flatMap(rewritesIn),
});
