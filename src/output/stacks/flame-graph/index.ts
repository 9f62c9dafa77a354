import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { printable } from "../../escape.ts";
import { replaceFile } from "../../replace-file.ts";
import { labelText, type CallTree, type StackProfile } from "../call-tree.ts";

/** A browser slows down past this many, so the narrowest frames are merged into their callers. */
const MAX_PAGE_FRAMES = 100_000;

/** Each node's amount with those of all that it calls. A sum below 0 has no width, and of two `sides` the larger counts. */
function totalsOf(tree: CallTree, sides: readonly CallTree[] = [tree]): Float64Array {
  const totals = new Float64Array(tree.nodeCount);
  for (let node = tree.nodeCount - 1; node > 0; node--) {
    const total = (totals[node] =
      (totals[node] ?? 0) + Math.max(0, ...sides.map((side) => Number(side.amountAt(node)))));
    totals[tree.parentOf(node)] = (totals[tree.parentOf(node)] ?? 0) + total;
  }
  return totals;
}

/** What page.js reads. A frame is [parent, label, width], and in a diff its old and new amounts follow; the first is the root. */
function pageData({ tree, compared, title, nouns, events, caveats }: StackProfile): object {
  const totals = totalsOf(tree, compared);
  const sides = compared?.map((side) => totalsOf(side)) ?? [];
  const tooNarrow = tree.nodeCount > MAX_PAGE_FRAMES ? (totals.toSorted().at(-MAX_PAGE_FRAMES - 1) ?? 0) : -1;
  const places = new Map<number, number>();
  const labelPlaces = new Map<number, number>();
  const frames: number[][] = [];
  totals.forEach((total, node) => {
    if (total <= tooNarrow && node > 0) return;
    const label = tree.labelOf(node);
    if (!labelPlaces.has(label)) labelPlaces.set(label, labelPlaces.size);
    places.set(node, frames.length);
    frames.push([
      places.get(tree.parentOf(node)) ?? -1,
      labelPlaces.get(label) ?? 0,
      total,
      ...sides.map((side) => side[node] ?? 0),
    ]);
  });
  const labels = [...labelPlaces.keys()].flatMap((label) => tree.labels[label] ?? []);
  const notes = caveats.map(({ message }) => message);
  if (tooNarrow >= 0) notes.push(`frames with at most ${tooNarrow} ${nouns[1]} are merged into their callers`);
  if (totals.some((_, node) => (compared ?? [tree]).some((side) => side.amountAt(node) < 0)))
    notes.push("stacks whose sum is below 0 are left out");
  return {
    file: printable(title),
    samples: totals[0],
    nouns: nouns.map(printable),
    events: events.map(printable),
    notes: notes.map(printable),
    labels: labels.map((label) => [printable(labelText(label)), label.kind]),
    frames,
  };
}

/** One HTML file that needs nothing else. The build puts its template beside the bundle. */
export function writeFlameGraph(path: string, profile: StackProfile): Promise<void> {
  const template = readFileSync(createRequire(import.meta.url).resolve("./flame-graph.html"), "utf8");
  // With no "<" in it, the data cannot end its script element.
  const data = JSON.stringify(pageData(profile)).replaceAll("<", "\\u003c");
  return replaceFile(path, (sink) => sink.write(template.replace("{{profile}}", () => data)));
}
