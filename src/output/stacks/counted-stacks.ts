/** Counts that are keyed by a stack, as a profile. */
import type { Row } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import { isStack, stackKindOf } from "../../query/stack.ts";
import { cpuLabel } from "../counts.ts";
import { datumText } from "../escape.ts";
import type { CallTree, FrameLabel, StackProfile } from "./call-tree.ts";

type StackRow = Pick<Row, "key" | "cpu" | "value">;

function frameOf(text: string, kind: FrameLabel["kind"], hasLines: boolean): FrameLabel {
  const [, name, file = "", line] = (hasLines && /^(.*) \(([^/]+):(\d{1,9})\)$/s.exec(text)) || [];
  return name === undefined ? { name: text, kind } : { name, kind, place: { file, line: Number(line) } };
}

/** Outermost first: the key's other parts, then its user frames, then those of the kernel. */
function labelsOf({ key = {}, cpu }: StackRow, hasLines: boolean): FrameLabel[] {
  const group = (title: string, name: string): FrameLabel => ({ name, kind: "group", title });
  const groups = cpu === undefined ? [] : [group("cpu", `cpu ${cpuLabel(cpu)}`)];
  const frames: Record<"user" | "kernel", FrameLabel[]> = { user: [], kernel: [] };
  const hasStack = Object.values(key).some(isStack);
  for (const [name, value] of Object.entries(key)) {
    const kind = stackKindOf(name) === "kstack" ? "kernel" : "user";
    if (isStack(value)) frames[kind].push(...value.map((frame) => frameOf(frame, kind, hasLines)).reverse());
    else if (!hasStack && stackKindOf(name) && typeof value === "string")
      frames.user.push(frameOf(value, kind, hasLines));
    else groups.push(group(name, typeof value === "string" && value !== "" ? value : datumText(value)));
  }
  const code = [...frames.user, ...frames.kernel];
  return [...groups, ...(code.length > 0 ? code : [frameOf("[no frames]", "user", false)])];
}

export function treeOf(rows: Iterable<StackRow>, hasLines: boolean): CallTree {
  const labels: FrameLabel[] = [{ name: "all", kind: "group" }];
  const nodes = [{ parent: -1, label: 0, amount: 0n }];
  const [labelIds, nodeIds] = [new Map<string, number>(), new Map<string, number>()];
  function idOf<T>(ids: Map<string, number>, key: string, list: T[], item: T): number {
    if (!ids.has(key)) ids.set(key, list.push(item) - 1);
    return ids.get(key) ?? 0;
  }
  for (const row of rows) {
    const leaf = labelsOf(row, hasLines).reduce((parent, frame) => {
      const label = idOf(labelIds, JSON.stringify(frame), labels, frame);
      return idOf(nodeIds, `${parent} ${label}`, nodes, { parent, label, amount: 0n });
    }, 0);
    (nodes[leaf] as { amount: bigint }).amount += row.value;
  }
  return {
    labels,
    nodeCount: nodes.length,
    parentOf: (node) => nodes[node]?.parent ?? 0,
    labelOf: (node) => nodes[node]?.label ?? 0,
    amountAt: (node) => nodes[node]?.amount ?? 0n,
  };
}

export function countedStacks(
  result: Pick<CountResult, "caveats" | "sum" | "probes" | "unit"> & { rows: Iterable<StackRow> },
  title: string,
  hasLines: boolean,
): StackProfile {
  const { rows, caveats, sum, probes } = result;
  const unit = sum === undefined ? undefined : result.unit;
  return {
    tree: treeOf(rows, hasLines),
    title,
    nouns: sum === undefined ? ["hit", "hits"] : [unit?.slice(0, -1) ?? `of ${sum}`, unit ?? `of ${sum}`],
    measures: [{ type: sum ?? "hits", unit: unit ?? "count", scale: 1n }],
    events: probes,
    caveats,
  };
}
