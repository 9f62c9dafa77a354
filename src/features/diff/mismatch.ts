/** Two files can be compared only if they counted the same thing. Otherwise keys would vanish because nobody looked. */
import { HitctlError } from "../../common/errors.ts";
import { differingSettings } from "../gates/counting.ts";
import { rewriter, type Rewrite } from "../gates/rewrite.ts";
import type { Counting } from "../user-files/counting-fields.ts";
import type { SavedCounts } from "./saved-counts.ts";

type Difference = [what: string, old: string | undefined, new_: string | undefined];

const kindsOf = ({ rows }: SavedCounts): string[] => [
  ...new Set(rows.flatMap(({ key: { event } }) => (typeof event === "string" ? event.split(":", 1) : []))),
];

/** Of a file that does not say what it counted, only the rows tell. */
function differencesInRows(before: SavedCounts, after: SavedCounts): Difference[] {
  const [oldBy, newBy] = [before.counting.by?.join(), after.counting.by?.join()];
  if (oldBy !== undefined && newBy !== undefined && oldBy !== newBy) return [["by", oldBy, newBy]];
  const [oldKinds, newKinds] = [kindsOf(before), kindsOf(after)];
  const isApart = oldKinds.length * newKinds.length > 0 && !oldKinds.some((kind) => newKinds.includes(kind));
  return isApart ? [["the kind of event", oldKinds.join(", "), newKinds.join(", ")]] : [];
}

function differences(before: SavedCounts, after: SavedCounts, rewrites: readonly Rewrite[]): Difference[] {
  const valueOf = ({ isProfile }: SavedCounts): string => (isProfile ? "samples" : "hits");
  if (before.isProfile !== after.isProfile) return [["what is counted", valueOf(before), valueOf(after)]];
  if (before.selection !== after.selection) return [["the selection", before.selection, after.selection]];
  if (!before.counting.probes || !after.counting.probes) return differencesInRows(before, after);
  // Two builds have their functions under two paths, which a rewrite may make one.
  const rewritten = ({ probes = [], ...rest }: Counting): Counting => ({
    ...rest,
    probes: probes.map(rewriter(rewrites, probes)),
  });
  const periods = [before.period, after.period] as const;
  const isOtherRate = !periods.includes(undefined) && periods[0] !== periods[1];
  return [
    ...differingSettings(rewritten(before.counting), rewritten(after.counting)),
    ...(isOtherRate ? [["the sampling period", String(periods[0]), String(periods[1])] satisfies Difference] : []),
  ];
}

export function checkComparable(before: SavedCounts, after: SavedCounts, rewrites: readonly Rewrite[]): void {
  const shown = (text: string | undefined, { path }: SavedCounts): string =>
    `${text ? `'${text}'` : "not given"} in ${path}`;
  const texts = differences(before, after, rewrites).map(
    ([what, was, is]) => `${what} is ${shown(was, before)}, and ${shown(is, after)}`,
  );
  if (texts.length === 0) return;
  throw new HitctlError("USAGE", `the files count different things: ${texts.join("; ")}`, {
    hint: "save both with the same flags; if only a probe's path differs, --rewrite can make it the same",
  });
}
