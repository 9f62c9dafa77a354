import { printable } from "../escape.ts";
import { labelText, stacksOf, type CallTree, type FrameLabel } from "./call-tree.ts";

/** Brendan Gregg's flamegraph.pl colours by these. */
const suffixes: Record<FrameLabel["kind"], string> = { kernel: "_[k]", jit: "_[j]", user: "", group: "" };

export function* foldedStacks(tree: CallTree): Iterable<string> {
  const names = tree.labels.map((label) => printable(labelText(label)).replaceAll(";", "\\x3b") + suffixes[label.kind]);
  for (const { frames, amount } of stacksOf(tree)) {
    yield `${frames
      .reverse()
      .map((label) => names[label])
      .join(";")} ${amount}\n`;
  }
}
