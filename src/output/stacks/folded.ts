import { printable } from "../escape.ts";
import { labelText, stacksOf, type FrameLabel, type StackProfile } from "./call-tree.ts";

/** Brendan Gregg's flamegraph.pl colours by these. */
const suffixes: Record<FrameLabel["kind"], string> = { kernel: "_[k]", jit: "_[j]", user: "", group: "" };

/** A diff's lines end in the old amount and the new, which is how flamegraph.pl takes them. */
export function* foldedStacks({ tree, compared }: Pick<StackProfile, "tree" | "compared">): Iterable<string> {
  const names = tree.labels.map((label) => printable(labelText(label)).replaceAll(";", "\\x3b") + suffixes[label.kind]);
  const trees = compared ?? [tree];
  for (const { frames, leaf } of stacksOf(tree, (node) => trees.some((one) => one.amountAt(node)))) {
    const stack = frames.reverse().map((label) => names[label]);
    yield `${stack.join(";")} ${trees.map((one) => one.amountAt(leaf)).join(" ")}\n`;
  }
}
