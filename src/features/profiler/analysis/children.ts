/** For each function: the samples in it, those in it and in all that it calls, and who called it. */
import { stacksOf, type CallTree, type FrameLabel } from "../../../output/stacks/call-tree.ts";
import { TRUNCATED } from "../../../query/stack.ts";

export interface FunctionShare {
  label: FrameLabel;
  self: number;
  total: number;
  /** Most samples first. */
  callers: { label: FrameLabel; samples: number }[];
}

interface Tally {
  self: number;
  total: number;
  /** By label. */
  callers: Map<number, number>;
}

/** The largest total first. A sample counts once for a function or a call, however often its stack has that. */
export function functionShares(tree: CallTree): FunctionShare[] {
  const labelAt = (index: number): FrameLabel => tree.labels[index] as FrameLabel;
  const tallies = new Map<number, Tally>();
  for (const { frames: all, amount } of stacksOf(tree)) {
    const [samples, frames] = [Number(amount), all.filter((label) => labelAt(label).kind !== "group")];
    const seen = new Set<number>();
    const isFirst = (id: number): boolean => seen.size < seen.add(id).size;
    frames.forEach((label, depth) => {
      let tally = tallies.get(label);
      if (!tally) tallies.set(label, (tally = { self: 0, total: 0, callers: new Map() }));
      if (depth === 0) tally.self += samples;
      if (isFirst(label)) tally.total += samples;
      const caller = frames[depth + 1];
      if (caller !== undefined && isFirst((label + 1) * tree.labels.length + caller))
        tally.callers.set(caller, (tally.callers.get(caller) ?? 0) + samples);
    });
  }
  const shares = [...tallies].map(([label, { self, total, callers }]): FunctionShare => {
    const byCaller = [...callers].map(([caller, samples]) => ({ label: labelAt(caller), samples }));
    return { label: labelAt(label), self, total, callers: byCaller.sort((a, b) => b.samples - a.samples) };
  });
  return shares.filter(({ label }) => label.name !== TRUNCATED).sort((a, b) => b.total - a.total || b.self - a.self);
}
