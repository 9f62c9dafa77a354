/** Both sides' stacks in one tree, for the differential flame graph, folded lines and pprof. */
import { unitOf } from "../../counting/units.ts";
import type { CallTree, StackProfile } from "../../output/stacks/call-tree.ts";
import { countedStacks, treeOf } from "../../output/stacks/counted-stacks.ts";
import { diffRows, type Diff, type DiffRow } from "./diff.ts";

export function diffStacks(diff: Diff): StackProfile {
  const { old, new: now, counting, caveats } = diff;
  const { probes = [], since, sum, lines = false } = counting;
  const rows = old.stacks && now.stacks ? diffRows(old.stacks, now.stacks) : diff.rows;
  const withValue = (name: keyof Omit<DiffRow, "key" | "stats">): { key: DiffRow["key"]; value: bigint }[] =>
    rows.map((row) => ({ key: row.key, value: row[name] }));
  // The same keys in the same order give trees whose nodes have the same numbers.
  const compared: [CallTree, CallTree] = [treeOf(withValue("old"), lines), treeOf(withValue("new"), lines)];
  const unit = now.isProfile ? undefined : unitOf(sum, [{ probes, since }]);
  const changes = { rows: withValue("change"), caveats, sum, probes, unit };
  const profile = countedStacks(changes, diff.name ?? `${old.path} to ${now.path}`, lines);
  if (!now.isProfile) return { ...profile, compared };
  return {
    ...profile,
    compared,
    nouns: ["sample", "samples"],
    measures: [{ type: "samples", unit: "count", scale: 1n }],
  };
}
