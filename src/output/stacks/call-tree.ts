/** Stacks with their amounts, as profiles and counts both have them for folded lines, pprof and the flame graph. */
import type { Caveat } from "../../counting/caveats.ts";
import { withPlace } from "../../query/stack.ts";

export interface FrameLabel {
  name: string;
  /** A "group" is no code, but what stacks are gathered under: an event, a process, or another part of a key. */
  kind: "user" | "kernel" | "jit" | "group";
  /** What kind of group it is, such as `comm`. */
  title?: string;
  /** Under `--lines`. */
  place?: { file: string; line: number };
}

export const labelText = ({ name, place }: FrameLabel): string => (place ? withPlace(name, place) : name);

/** Node 0 is the root, and a parent comes before its children. */
export interface CallTree {
  readonly labels: readonly FrameLabel[];
  readonly nodeCount: number;
  parentOf(node: number): number;
  /** An index into `labels`. */
  labelOf(node: number): number;
  /** Of the stacks that end at this node. */
  amountAt(node: number): number | bigint;
}

/** One meaning of the amounts, in pprof's terms. Each is the tree's amount times `scale`. */
export interface Measure {
  type: string;
  unit: string;
  scale: bigint;
}

export interface StackProfile {
  tree: CallTree;
  /** In a diff, the old and the new amounts, on the same nodes. `tree` then has the changes. */
  compared?: [CallTree, CallTree];
  title: string;
  /** What one and several of the amounts are called. */
  nouns: [one: string, many: string];
  measures: Measure[];
  /** What was sampled or counted. */
  events: readonly string[];
  caveats: readonly Caveat[];
}

/** Each stack that has an amount, as indexes into the labels, innermost first. */
export function* stacksOf(
  tree: CallTree,
  hasAmount = (leaf: number): unknown => tree.amountAt(leaf),
): Generator<{ frames: number[]; amount: number | bigint; leaf: number }> {
  for (let leaf = 1; leaf < tree.nodeCount; leaf++) {
    if (!hasAmount(leaf)) continue;
    const frames = [];
    for (let node = leaf; node !== 0; node = tree.parentOf(node)) frames.push(tree.labelOf(node));
    yield { frames, amount: tree.amountAt(leaf), leaf };
  }
}
