/** A profile as counts. Stacks leave out the process's name, since two builds seldom share one. */
import { HitctlError } from "../../common/errors.ts";
import type { Key } from "../../counting/counter.ts";
import { stacksOf } from "../../output/stacks/call-tree.ts";
import { mergedRows } from "../gates/rewrite.ts";
import { analyzeProfile } from "../profiler/analysis/analyze.ts";
import { steadyRow, type SavedCounts } from "./saved-counts.ts";

/** The profiler's own advice is about its flags, which `diff` lacks. */
function withAdvice(error: unknown): never {
  if (!(error instanceof HitctlError) || !error.hint.includes("--record-size")) throw error;
  const hint = "if it is one, compare what hitctl tprof analyze --record-size 20 or 24 --json makes of it";
  throw new HitctlError(error.code, error.message, { hint, cause: error });
}

export async function readProfile(path: string): Promise<SavedCounts> {
  const analysis = await analyzeProfile({
    path,
    filter: {},
    ignore: { pid: true },
    wants: { rows: false, stacks: true },
  }).catch(withAdvice);
  const { tree, measures } = analysis.stacks;
  const all = Array.from(stacksOf(tree), ({ frames, amount }) => {
    const labels = frames.flatMap((frame) => tree.labels[frame] ?? []);
    const namesOf = (...kinds: string[]): string[] =>
      labels.filter(({ kind }) => kinds.includes(kind)).map(({ name }) => name);
    const event = labels.find(({ title }) => title === "event")?.name;
    const shared: Key = event === undefined ? {} : { event };
    const [kstack, ustack] = [namesOf("kernel"), namesOf("user", "jit")];
    return {
      row: steadyRow({ ...shared, function: kstack[0] ?? ustack[0] ?? null }, BigInt(amount)),
      stack: steadyRow({ ...shared, ustack, kstack }, BigInt(amount)),
    };
  });
  const { eventNames, caveats } = analysis;
  return {
    path,
    isProfile: true,
    counting: { probes: eventNames, by: eventNames.length > 1 ? ["event", "function"] : ["function"] },
    period: measures[1]?.scale,
    caveats,
    rows: mergedRows(all.map(({ row }) => row)),
    stacks: mergedRows(all.map(({ stack }) => stack)),
  };
}
